// Checks one ibv_send_wr and copies it into the next slot of its send queue.
#pragma once

#include "provider/verbs/objects.hpp"

namespace weft::provider {

// A type 1 window is bound by ibv_bind_mw, which makes the same request. Applications cannot set this.
inline constexpr unsigned from_bind_verb = 1U << 31;

// Keys are not checked here but in the request's turn, as on a card: an earlier request may make them valid.
Result<> stage(Device& device, Qp& qp, const ibv_send_wr& posted);

}  // namespace weft::provider
