#include "provider/roce/shared_window.hpp"

#include <utility>

#include "roce/window.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr std::size_t most_without_sharing = 32;

}  // namespace

Share::Share(SharedWindows& windows, const Address& peer, std::uint32_t peer_qp, RoceQp& qp)
    : windows_(windows),
      aside_{&qp},
      node_(aside_.begin()),
      entry_(windows.try_emplace({peer.mapped().ip, peer_qp >> 16}).first),
      line_(&window().ordinary) {
    window().is_crowded |= ++window().qp_count > most_without_sharing;
}

Share::~Share() {
    settle(0, false);
    if (--window().qp_count == 0) windows_.erase(entry_);
}

void Share::leave_line() {
    if (aside_.empty()) aside_.splice(aside_.end(), line_->waiting, node_);
}

std::uint32_t Share::take_turn(bool is_rnr_retry, bool is_being_answered) {
    if (auto* line = is_rnr_retry ? &window().rnr_retries : &window().ordinary; line != line_) {
        settle(0, false);
        line_ = line;
    }
    const bool is_first = line_->waiting.empty() || line_->waiting.front() == *node_;
    if (!is_first || line_->in_flight >= line_->limit) return 0;
    // While room is scarce, a QP whose peer may be gone takes little of it.
    const bool has_waited = aside_.empty();
    leave_line();
    return has_waited && !is_being_answered ? roce::Window::smallest : roce::Window::initial;
}

std::array<RoceQp*, 2> Share::settle(std::uint64_t in_flight, bool wants_more) {
    line_->in_flight += in_flight - std::exchange(in_flight_, in_flight);
    if (wants_more) {
        line_->waiting.splice(line_->waiting.end(), aside_);
    } else {
        leave_line();
    }
    return {window().ordinary.next(), window().rnr_retries.next()};
}

}  // namespace weft::provider::rocev2
