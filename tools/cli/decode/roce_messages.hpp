// Describes a RoCEv2 packet: its title, summary and fields, and the faults that show in that packet alone.
#pragma once

#include "roce/cm_message.hpp"
#include "roce/packet.hpp"
#include "tools/cli/decode/report.hpp"

namespace weft::decode {

// All these functions need the draft's ends, bytes and size to be set.
void describe_packet(Draft& draft, const roce::Packet& packet,
                     const std::optional<roce::cm::Message>& message);
// Describes a datagram that is wrong, or whose headers were not captured.
void describe_unreadable(Draft& draft, std::optional<roce::Counter> fault, bool may_be_batch);
// `offset` is where the message lies in the packet.
void describe_cm(Draft& draft, const roce::cm::Message& message, std::size_t offset);
void add_cm_fields(Draft& draft, const roce::cm::Message& message, std::size_t offset);

// rdma_cm's service IDs are 0x00000000 01 SPACE PORT.
inline bool names_a_port(const roce::cm::Message& message) { return message.service_id >> 24 == 1; }

}  // namespace weft::decode
