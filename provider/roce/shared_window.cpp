#include "provider/roce/shared_window.hpp"

#include <utility>

#include "roce/window.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr std::size_t most_without_sharing = 32;
constexpr std::uint64_t most_in_flight = 512;

}  // namespace

Share::Share(SharedWindows& windows, const Address& peer, std::uint32_t peer_qp, RoceQp& qp)
    : windows_(windows),
      aside_{&qp},
      place_(aside_.begin()),
      entry_(windows.try_emplace({peer.mapped().ip, peer_qp >> 16}).first) {
    window().is_crowded |= ++window().members > most_without_sharing;
}

Share::~Share() {
    settle(0, false);
    if (--window().members == 0) windows_.erase(entry_);
}

void Share::leave_line() {
    if (aside_.empty()) aside_.splice(aside_.end(), window().line, place_);
}

std::uint32_t Share::take_turn() {
    const bool is_first = window().line.empty() || window().line.front() == *place_;
    if (!is_first || window().in_flight >= most_in_flight) return 0;
    leave_line();
    return roce::Window::initial;
}

RoceQp* Share::settle(std::uint64_t in_flight, bool wants_more) {
    SharedWindow& shared = window();
    shared.in_flight += in_flight - std::exchange(in_flight_, in_flight);
    if (wants_more) {
        shared.line.splice(shared.line.end(), aside_);
    } else {
        leave_line();
    }
    return shared.in_flight < most_in_flight && !shared.line.empty() ? shared.line.front() : nullptr;
}

}  // namespace weft::provider::rocev2
