// One window for all the RC QPs that send to the same process, once there are many.
//
// A QP's own window cannot fall below a few packets. Thousands of QPs together would overflow the peer's
// socket at every try, until their retries ran out. So they wait in line, where no timer runs against them.
#pragma once

#include <list>
#include <map>

#include "core/address.hpp"
#include "core/interface.hpp"

namespace weft::provider::rocev2 {

class RoceQp;

struct SharedWindow {
    std::size_t members = 0;
    bool is_crowded = false;
    std::uint64_t in_flight = 0;
    std::list<RoceQp*> line;
};

// By the peer's GID and the top byte of its QP numbers.
using SharedWindows = std::map<std::pair<decltype(Address::ip), std::uint32_t>, SharedWindow>;

// One QP's part in a window.
class Share : Pinned {
public:
    Share(SharedWindows& windows, const Address& peer, std::uint32_t peer_qp, RoceQp& qp);
    ~Share();

    // Until it is, the rest need not be called.
    [[nodiscard]] bool is_crowded() const { return window().is_crowded; }
    // How many new packets the QP may send now. Any at all use up its turn.
    std::uint32_t take_turn();
    // After the QP has sent. Returns the QP whose turn it is, if there is room for one.
    RoceQp* settle(std::uint64_t in_flight, bool wants_more);

private:
    [[nodiscard]] SharedWindow& window() const { return entry_->second; }
    void leave_line();

    SharedWindows& windows_;
    std::list<RoceQp*> aside_;  // Holds the place while it is not in line, so that waiting allocates nothing.
    std::list<RoceQp*>::iterator place_;
    SharedWindows::iterator entry_;
    std::uint64_t in_flight_ = 0;
};

}  // namespace weft::provider::rocev2
