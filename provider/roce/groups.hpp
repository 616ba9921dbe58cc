// The multicast groups that this process has joined, and the QPs that are attached to each.
#pragma once

#include <map>
#include <vector>

#include "transport/roce_port.hpp"

namespace weft::provider::rocev2 {

class RoceQp;

class Groups : NonMovable {
public:
    static constexpr std::size_t max_groups = 256;  // Each group takes a descriptor.
    static constexpr std::size_t max_members = 256;

    explicit Groups(const transport::Handle<transport::RocePort>& port) : port_(port) {}

    // Joins are counted, so each needs its own leave.
    Result<> join(const Address& address, const std::vector<std::uint32_t>& interfaces);
    void leave(const Address& address);

    // `interfaces` count only if nobody has joined the group yet. Attaching twice is the same as once.
    Result<> attach(RoceQp& qp, const Address& address, const std::vector<std::uint32_t>& interfaces);
    Result<> detach(RoceQp& qp, const Address& address);
    void detach_everywhere(RoceQp& qp);

    [[nodiscard]] std::span<RoceQp* const> members(const Address& address) const;

private:
    struct Group {
        std::vector<std::uint32_t> interfaces;
        transport::Handle<transport::Resource> membership;
        std::size_t joins = 0;
        std::vector<RoceQp*> members;
    };

    const transport::Handle<transport::RocePort>& port_;
    std::map<decltype(Address::ip), Group> groups_;  // The key is the group's GID.
};

}  // namespace weft::provider::rocev2
