// The counters of a RoCE device: one for every reason to drop a packet, and for every kind of recovery.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace weft::roce {

enum class Counter : std::uint8_t {
    bad_icrc,
    bad_header,
    bad_length,
    bad_pkey,
    bad_qkey,
    bad_rkey,
    bad_source,
    bad_request,
    bad_response,
    bad_cm_message,
    no_such_qp,
    no_receive,
    out_of_sequence,
    duplicate_request,
    retransmission,
    ack_timeout,
    rnr_nak_received,
    cnp_sent,
    cnp_received,
    send_failed,
};

inline constexpr auto counter_names = std::to_array<std::string_view>({
    "bad_icrc",    "bad_header",       "bad_length",      "bad_pkey",          "bad_qkey",
    "bad_rkey",    "bad_source",       "bad_request",     "bad_response",      "bad_cm_message",
    "no_such_qp",  "no_receive",       "out_of_sequence", "duplicate_request", "retransmission",
    "ack_timeout", "rnr_nak_received", "cnp_sent",        "cnp_received",      "send_failed",
});
static_assert(counter_names.size() == static_cast<std::size_t>(Counter::send_failed) + 1);

class Counters {
public:
    void count(Counter counter) { ++values_.at(static_cast<std::size_t>(counter)); }
    std::uint64_t operator[](Counter counter) const { return values_.at(static_cast<std::size_t>(counter)); }

private:
    std::array<std::uint64_t, counter_names.size()> values_{};
};

}  // namespace weft::roce
