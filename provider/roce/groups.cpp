#include "provider/roce/groups.hpp"

#include <algorithm>

#include "core/settings/refusal.hpp"

namespace weft::provider::rocev2 {

Result<> Groups::join(const Address& address, const std::vector<std::uint32_t>& interfaces) {
    if (!address.is_multicast()) {
        return refuse(std::errc::invalid_argument, "{} is not a multicast address; try one in 239.0.0.0/8",
                      address.host());
    }
    const auto known = groups_.find(address.mapped().ip);
    if (known == groups_.end() && groups_.size() == max_groups) {
        return refuse(std::errc::not_enough_memory, "a process can join {} multicast groups", max_groups);
    }
    std::vector<std::uint32_t> wanted =
        known != groups_.end() ? known->second.interfaces : std::vector<std::uint32_t>{};
    const std::size_t before = wanted.size();
    for (const std::uint32_t interface : interfaces) {
        if (std::ranges::count(wanted, interface) == 0) wanted.push_back(interface);
    }
    if (wanted.size() != before) {
        auto membership = port_->join(address, wanted);
        if (!membership)
            return refuse(membership.error(), "cannot join {}: {}", address.host(),
                          log::describe(membership.error()));
        Group& group = groups_[address.mapped().ip];
        group.interfaces = std::move(wanted);
        group.membership = std::move(*membership);
    }
    ++groups_.at(address.mapped().ip).joins;
    return {};
}

void Groups::leave(const Address& address) {
    if (--groups_.at(address.mapped().ip).joins == 0) groups_.erase(address.mapped().ip);
}

Result<> Groups::attach(RoceQp& qp, const Address& address, const std::vector<std::uint32_t>& interfaces) {
    if (std::ranges::count(members(address), &qp) != 0) return {};
    if (members(address).size() == max_members) {
        return refuse(std::errc::not_enough_memory, "{} QPs can attach to a multicast group", max_members);
    }
    WEFT_TRY(
        join(address, groups_.contains(address.mapped().ip) ? std::vector<std::uint32_t>{} : interfaces));
    groups_.at(address.mapped().ip).members.push_back(&qp);
    return {};
}

Result<> Groups::detach(RoceQp& qp, const Address& address) {
    const auto known = groups_.find(address.mapped().ip);
    if (known == groups_.end() || std::erase(known->second.members, &qp) == 0) {
        return refuse_quietly(std::errc::invalid_argument, "the QP is not attached to {}", address.host());
    }
    leave(address);
    return {};
}

void Groups::detach_everywhere(RoceQp& qp) {
    for (auto& [gid, group] : groups_) group.joins -= std::erase(group.members, &qp);
    std::erase_if(groups_, [](const auto& entry) { return entry.second.joins == 0; });
}

std::span<RoceQp* const> Groups::members(const Address& address) const {
    const auto known = groups_.find(address.mapped().ip);
    return known == groups_.end() ? std::span<RoceQp* const>{} : known->second.members;
}

}  // namespace weft::provider::rocev2
