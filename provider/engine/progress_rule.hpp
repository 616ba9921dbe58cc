// Decides who reads a worker's connections: its background thread, or the application's own threads.
//
// Waking the background thread costs more than a round trip on loopback, so it should stand down while the
// application polls. But a program may stop calling weft at any moment, so it stands down for one lease at a
// time. This class reads no clock: the worker calls `on_lease_end`. docs/architecture.md draws the states.
#pragma once

#include <utility>

#include "provider/engine/tuning.hpp"
#include "transport/transport.hpp"

namespace weft::provider {

class ProgressRule {
public:
    using Owner = transport::Owner;

    [[nodiscard]] Owner owner() const { return owner_; }

    // A thread found its CQ empty, and drove the worker itself.
    void on_poll(bool found_work) {
        ++polls_;
        is_polling_ = has_polled_since_work_ = true;
        if (found_work) on_work({});
        has_polled_since_work_ = true;
    }

    // Work is a hit if a thread was polling for it, whichever thread then did it. Long work counts as
    // several, so that about a lease's worth earns the lease.
    void on_work(Duration length) {
        if (!is_polling_) hits_ = 0;
        if (!std::exchange(has_polled_since_work_, false) || !is_polling_) return;
        hits_ += 1 + static_cast<std::uint64_t>(length * tuning::hits_for_lease / tuning::lease);
        if (hits_ >= tuning::hits_for_lease && owner_ == Owner::background) owner_ = Owner::poller;
    }

    // The application has posted, or has taken completions, and may go on to anything.
    void on_other_activity() { is_polling_ = false; }

    // A program that arms a CQ is about to wait in a way that weft may not see.
    void on_arm() {
        hits_ = 0;
        if (owner_ == Owner::poller) owner_ = Owner::background;
    }

    // A thread is about to sleep on a channel. Returns whether it is to watch the connections meanwhile.
    bool on_sleep() {
        if (owner_ != Owner::background) return false;
        ++polls_;
        owner_ = Owner::sleeper;
        return true;
    }

    void on_wake() {
        if (owner_ == Owner::sleeper) owner_ = Owner::background;
        if (owner_ == Owner::background) hits_ = 0;
    }

    // A program that streams makes long and few calls, and the background thread finds one under way.
    void on_found_in_use() {
        if (polls_ == 0) return;
        polls_ += tuning::polls_for_renewal;
        is_polling_ = has_polled_since_work_ = true;
    }

    // Tells whether the last poll completed a set of those that renew a lease.
    [[nodiscard]] bool may_renew() const {
        return owner_ == Owner::poller && polls_ % tuning::polls_for_renewal == 0;
    }

    void on_lease_end() {
        if (std::exchange(polls_, 0) >= tuning::polls_for_renewal) return;
        if (std::exchange(owner_, Owner::background) == Owner::poller) hits_ = 0;
    }

private:
    Owner owner_ = Owner::background;
    bool is_polling_ = false;  // The application's last call was a poll that returned nothing.
    bool has_polled_since_work_ = false;
    std::uint64_t hits_ = 0;   // This many in a row.
    std::uint64_t polls_ = 0;  // This many during the present lease.
};

}  // namespace weft::provider
