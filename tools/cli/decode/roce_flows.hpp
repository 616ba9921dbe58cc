// Sorts RoCEv2 packets into connections, and checks the rules that span packets.
#pragma once

#include <bitset>

#include "tools/cli/decode/headers.hpp"
#include "tools/cli/decode/recent.hpp"
#include "tools/cli/decode/roce_messages.hpp"

namespace weft::decode {

class RoceFlows {
public:
    explicit RoceFlows(Report& report) : report_(report) { expect_on(4791); }

    // Any other UDP port counts as RoCE's from its first packet with a right ICRC.
    void expect_on(std::uint16_t port) { ports_.set(port); }
    void take(const Segment& datagram, const Stamp& stamp);
    // A trace says which QPs belong together. Returns the local end.
    Party connect(const Address& local, std::uint32_t qp, const Address& remote, std::uint32_t remote_qp);

private:
    // A packet names only the QP that it goes to, and a CM message the IDs of the two sides.
    struct Key {
        std::array<std::byte, 16> source;
        std::array<std::byte, 16> destination;
        bool is_cm_id = false;
        std::uint32_t number = 0;

        auto operator<=>(const Key&) const = default;
    };
    // What one QP sends to another.
    struct Flow {
        Party sender;
        std::uint32_t qp = 0;
        std::optional<std::uint32_t> source_qp;
        std::optional<std::uint32_t> mtu;
        bool mtu_is_inferred = false;
        // These members follow the QP's requests.
        std::optional<roce::Psn> due;
        std::uint32_t slack = 0;  // A Read may have used this many more PSNs, if the MTU is not known.
        std::optional<roce::Kind> inside;  // The message that `due` goes on with; `unknown` between messages.
        std::optional<std::uint64_t> write_left;
        bool is_repeating = false;
    };

    static Key key_of(const Address& source, const Address& destination, std::uint32_t number,
                      bool is_cm_id = false);
    Flow& add(const Key& key, const Party& sender);
    Party open(const Segment& datagram, bool roles_known);
    Party party_of(const Segment& datagram, const roce::cm::Message& message, Crc crc);
    Flow& flow_of(const Segment& datagram, const roce::Packet& packet);
    void take_packet(const Segment& datagram, const Stamp& stamp, Crc crc);
    static void check_size(Draft& draft, Flow& flow, const roce::Packet& packet);
    static void check_request(Draft& draft, Flow& flow, const roce::Packet& packet);

    Report& report_;
    std::bitset<1 << 16> ports_;
    Recent<Key, Flow> flows_{32'768};
};

}  // namespace weft::decode
