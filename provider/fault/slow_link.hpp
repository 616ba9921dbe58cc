// A transport that gives what it sends the delay and the rate of link.*. Without those it passes all on.
#pragma once

#include "provider/engine/worker.hpp"
#include "transport/wrapper.hpp"

namespace weft::provider::fault {

// While it is in use, the first worker must serve every QP.
class SlowLink final : public transport::TransportWrapper {
public:
    // One sender's bytes on their way. They arrive in order.
    struct Lane {
        Instant last_departure;
        Instant last_arrival;
        std::size_t bytes = 0;

        // A sender runs a little ahead, so that the link does not idle while it waits for the processor.
        [[nodiscard]] Instant has_room_at() const {
            return bytes < most_bytes ? last_departure - std::chrono::milliseconds{4} : never;
        }
    };

    SlowLink(std::unique_ptr<Transport> inner, const Settings& settings, Worker& worker)
        : TransportWrapper(std::move(inner)), settings_(settings), worker_(worker) {}

    std::unique_ptr<transport::StreamWrapper> make_stream() override;
    std::unique_ptr<transport::RocePortWrapper> make_roce_port(transport::RoceEvents& events) override;
    [[nodiscard]] std::uint64_t undelivered() const override {
        return TransportWrapper::undelivered() + bytes_under_way_;
    }

    [[nodiscard]] bool is_slow() const { return settings_.link.any(); }
    [[nodiscard]] Worker& worker() const { return worker_; }
    FrameBatch& scratch() { return scratch_; }

    // Puts bytes on the link, behind those of every lane. Returns when they reach its far end.
    Instant enter(Lane& lane, std::size_t size, Instant now);
    void leave(Lane& lane, std::size_t size) {
        lane.bytes -= size;
        bytes_under_way_ -= size;
    }

    // The path beneath takes time too, mostly within the call that sends. That counts towards the delay.
    template <typename Send>
    void time_sending(Send send) {
        const Instant start = Clock::now();
        send();
        sending_time_ += (std::min(Clock::now() - start, longest_sending_time) - sending_time_) / 8;
    }

    // A sleeping thread wakes tens of microseconds late, so it spins through the last stretch.
    static void wake_on_time(Timer& timer, Instant due);

private:
    static constexpr std::size_t most_bytes = std::size_t{128} << 20;
    static constexpr Duration longest_sending_time = std::chrono::microseconds{20};

    const Settings& settings_;
    Worker& worker_;
    FrameBatch scratch_;
    Instant free_at_;
    Duration sending_time_{};
    std::uint64_t entries_ = 0;
    std::uint64_t bytes_under_way_ = 0;
};

}  // namespace weft::provider::fault
