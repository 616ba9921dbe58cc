// A posting thread's offer to make one system call after it has let go of the lock. Sending is most of the
// cost of a small message, so threads on different connections then hardly wait for each other.
#pragma once

#include <functional>
#include <utility>

namespace weft::transport {

struct UnlockedSend {
    // These three need the lock. A stream that takes the offer sets both steps, and is busy until the second.
    static UnlockedSend* take_offer() {
        return offered != nullptr && !offered->with_lock_again ? offered : nullptr;
    }
    // After this, whatever the current post sends leaves at once.
    static void decline_offer() {
        if (take_offer() != nullptr) offered = nullptr;
    }
    // Call this before waiting for an unlocked send, which may be this very thread's.
    static void hurry() {
        if (offered != nullptr) offered->send_now();
    }

    void send_now() {
        if (without_lock) std::exchange(without_lock, nullptr)();
    }

    template <typename Work>
    void offer_during(Work work) {
        struct Withdrawal {
            ~Withdrawal() { offered = nullptr; }
        } withdrawal;
        offered = this;
        work();
    }

    std::function<void()> without_lock;
    // This step delivers events, as `Transport::poll` does.
    std::function<void()> with_lock_again;

private:
    static inline UnlockedSend* offered = nullptr;
};

}  // namespace weft::transport
