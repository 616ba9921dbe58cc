// Carries a stream's frames over the slow link.
#include <list>

#include "provider/fault/slow_link.hpp"

namespace weft::provider::fault {
namespace {

class SlowStream final : public transport::StreamWrapper {
public:
    explicit SlowStream(SlowLink& link) : link_(link), timer_(link.worker(), [this] { go_on(); }) {}
    ~SlowStream() override { forget(); }

    void send(const FrameBatch& frames) override {
        if (!link_.is_slow() && under_way_.empty()) return StreamWrapper::send(frames);
        try {
            take(frames);
        } catch (const std::bad_alloc&) {
            abort();
            is_out_of_memory_ = true;
            return timer_.start_soon();
        }
        is_full_ = lane_.has_room_at() > Clock::now();
        schedule();
    }

    [[nodiscard]] bool busy() const override {
        return is_full_ || is_out_of_memory_ || StreamWrapper::busy();
    }
    [[nodiscard]] bool holds_unsent() const override {
        return is_out_of_memory_ || (under_way_.empty() && StreamWrapper::holds_unsent());
    }

    void shutdown() override {
        if (under_way_.empty()) return StreamWrapper::shutdown();
        owes_shutdown_ = true;
    }

    void abort() override {
        forget();
        is_out_of_memory_ = false;
        StreamWrapper::abort();
    }

    // A stream that closes in good order delivers what it has taken.
    void release() override {
        is_released_ = true;
        if (under_way_.empty()) delete this;
    }

private:
    struct Frame {
        Instant due;
        std::vector<std::byte> bytes;
    };

    void on_received(ByteView bytes) override {
        if (!is_released_) StreamWrapper::on_received(bytes);
    }

    void on_drained() override {
        if (!under_way_.empty() || owes_shutdown_) return go_on();
        StreamWrapper::on_drained();
    }

    void on_closed(std::errc reason) override {
        forget();
        if (is_released_) return release();
        StreamWrapper::on_closed(reason);
    }

    void take(const FrameBatch& frames) {
        const Instant now = Clock::now();
        auto piece = frames.pieces().begin();
        ByteView rest;
        std::size_t start = 0;
        for (const std::size_t end : frames.frame_ends()) {
            const std::size_t size = end - std::exchange(start, end);
            Frame& frame = under_way_.emplace_back();
            for (frame.bytes.reserve(size); frame.bytes.size() < size;) {
                if (rest.empty()) rest = *piece++;
                const ByteView part = rest.first(std::min(rest.size(), size - frame.bytes.size()));
                frame.bytes.insert(frame.bytes.end(), part.begin(), part.end());
                rest = rest.subspan(part.size());
            }
            frame.due = link_.enter(lane_, size, now);
        }
    }

    void pass_on_due(Instant now) {
        FrameBatch& batch = link_.scratch();
        batch.clear();
        auto next = under_way_.begin();
        for (; next != under_way_.end() && next->due <= now && batch.has_room(); ++next) {
            batch.borrow(next->bytes);
            batch.end_frame();
        }
        if (batch.empty()) return;
        link_.time_sending([&] { StreamWrapper::send(batch); });
        link_.leave(lane_, batch.size());
        under_way_.erase(under_way_.begin(), next);
    }

    void go_on() {
        if (is_out_of_memory_) return StreamWrapper::on_closed(std::errc::not_enough_memory);
        const Instant now = Clock::now();
        if (!StreamWrapper::busy()) pass_on_due(now);
        if (under_way_.empty() && is_released_) return release();
        if (under_way_.empty() && owes_shutdown_ && !StreamWrapper::busy()) {
            owes_shutdown_ = false;
            StreamWrapper::shutdown();
        }
        is_full_ = is_full_ && lane_.has_room_at() > now;
        schedule();
        if (!is_released_ && !busy()) StreamWrapper::on_drained();
    }

    // While the inner stream is busy, its `on_drained` takes the timer's place.
    void schedule() {
        if (under_way_.empty() || StreamWrapper::busy()) return timer_.stop();
        SlowLink::wake_on_time(timer_,
                               std::min(under_way_.front().due, is_full_ ? lane_.has_room_at() : never));
    }

    void forget() {
        timer_.stop();
        under_way_.clear();
        // An idle stream may be on another worker than the link.
        if (lane_.bytes != 0) link_.leave(lane_, lane_.bytes);
    }

    SlowLink& link_;
    SlowLink::Lane lane_;
    std::list<Frame> under_way_;
    Timer timer_;
    bool is_full_ = false;
    bool is_out_of_memory_ = false;
    bool owes_shutdown_ = false;
    bool is_released_ = false;
};

}  // namespace

std::unique_ptr<transport::StreamWrapper> SlowLink::make_stream() {
    return std::make_unique<SlowStream>(*this);
}

}  // namespace weft::provider::fault
