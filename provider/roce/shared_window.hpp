// One window for all the RC QPs that send to the same process, once there are many.
//
// A QP's own window cannot fall below a few packets. Thousands of QPs together would overflow the peer's
// socket at every try. So they wait in line, where no timer runs against them.
//
// QPs in trouble must not fill the window. Those that wait for a receive have a small one of their own, and
// the packets of one that gets no answer soon stop counting (`Requester::packets_under_way`).
#pragma once

#include <array>
#include <list>
#include <map>

#include "core/base/interface.hpp"
#include "core/network/address.hpp"

namespace weft::provider::rocev2 {

class RoceQp;

struct SharedWindow {
    struct Line {
        std::uint64_t limit;
        std::uint64_t in_flight = 0;
        std::list<RoceQp*> waiting;

        // Returns the QP whose turn it is, if there is room for one.
        [[nodiscard]] RoceQp* next() const {
            return in_flight < limit && !waiting.empty() ? waiting.front() : nullptr;
        }
    };

    std::size_t qp_count = 0;
    bool is_crowded = false;
    Line ordinary{512};
    Line rnr_retries{32};
};

// The key is the peer's GID and the top byte of its QP numbers.
using SharedWindows = std::map<std::pair<decltype(Address::ip), std::uint32_t>, SharedWindow>;

// One QP's part in a window.
class Share : NonMovable {
public:
    Share(SharedWindows& windows, const Address& peer, std::uint32_t peer_qp, RoceQp& qp);
    ~Share();

    // Until the window is crowded, the other calls can be skipped.
    [[nodiscard]] bool is_crowded() const { return window().is_crowded; }
    // Returns how many packets the QP may send now. Any number but 0 uses up its turn.
    std::uint32_t take_turn(bool is_rnr_retry, bool is_being_answered);
    // Call this after the QP has sent. It returns the QPs whose turn it is, or nulls.
    std::array<RoceQp*, 2> settle(std::uint64_t in_flight, bool wants_more);

private:
    [[nodiscard]] SharedWindow& window() const { return entry_->second; }
    void leave_line();

    SharedWindows& windows_;
    std::list<RoceQp*> aside_;  // It keeps the list node while not in line, to avoid allocating.
    std::list<RoceQp*>::iterator node_;
    SharedWindows::iterator entry_;
    SharedWindow::Line* line_;
    std::uint64_t in_flight_ = 0;
};

}  // namespace weft::provider::rocev2
