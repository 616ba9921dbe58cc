// The state that the sending and the receiving half of a RoCE QP share.
#pragma once

#include "core/network/port_state.hpp"
#include "roce/attributes.hpp"
#include "roce/wire.hpp"

namespace weft::roce {

// Explains, for the log, why a request ended with this status.
std::string_view explain(ibv_wc_status status);

struct Context {
    QueuePair& qp;
    const Settings& settings;
    Counters& counters;
    Service service;
    ibv_qp_attr& attributes;
    Path path;                   // The path leads to the peer of a connected QP.
    std::string_view breakdown;  // Why the QP has just stopped, for the log.
    LidSpace lids;

    [[nodiscard]] std::uint32_t mtu() const { return bytes_of(attributes.path_mtu); }

    // Returns a packet for the peer, with just its BTH filled in.
    [[nodiscard]] Packet packet(Opcode opcode, Psn psn) const {
        return {.service = service, .opcode = opcode, .destination_qp = attributes.dest_qp_num, .psn = psn};
    }
};

}  // namespace weft::roce
