// The rules of ibv_modify_qp: which attributes go with which change of state, and what their codes mean.
#pragma once

#include <infiniband/verbs.h>

#include "core/base/time.hpp"
#include "roce/packet.hpp"

namespace weft::roce {

inline constexpr std::uint8_t retry_forever = 7;  // An `rnr_retry` of 7 means no limit.

// Checks the rules that RoCE adds to those of every protocol, and logs what is wrong.
Result<> check_modify(Service service, ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& change,
                      int mask);

// InfiniBand gives most times as an exponent: 4.096 µs * 2^code.
constexpr Duration time_of(std::uint32_t code) { return std::chrono::nanoseconds{4096LL << (code & 31)}; }
// The wait that an RNR NAK asks for.
Duration rnr_delay(std::uint8_t code);

}  // namespace weft::roce
