// Carries RoCE packets over the slow link.
#include <deque>

#include "core/base/system.hpp"
#include "provider/fault/slow_link.hpp"
#include "roce/packet.hpp"

namespace weft::provider::fault {
namespace {

// Packets wait this long for a peer's full ring, so that a stopped peer does not block the link.
constexpr Duration longest_wait_for_ring = std::chrono::milliseconds{10};
constexpr Duration pause_without_room = std::chrono::microseconds{100};

class SlowRocePort final : public transport::RocePortWrapper {
public:
    SlowRocePort(SlowLink& link, RoceEvents& events)
        : RocePortWrapper(events), link_(link), timer_(link.worker(), [this] { go_on(); }) {}

    Route route_to(const Path& path, std::uint32_t peer_qp) override {
        Route route = RocePortWrapper::route_to(path, peer_qp);
        if (is_in_use()) route.sink = nullptr;
        return route;
    }

    std::size_t send(const PacketBatch& batch) override {
        if (!is_in_use()) return RocePortWrapper::send(batch);
        const Instant now = Clock::now();
        for (const PacketBatch::GsoBatch& packets : batch.gso_batches()) {
            try {
                under_way_.push_back({now, packets, {packets.bytes.begin(), packets.bytes.end()}});
                under_way_.back().due = link_.enter(lane_, packets.bytes.size(), now);
            } catch (const std::bad_alloc&) {
                ++lost_;
            }
        }
        if (!timer_.running() && !under_way_.empty()) SlowLink::wake_on_time(timer_, under_way_.front().due);
        return std::exchange(lost_, 0);
    }

    [[nodiscard]] Room room() const override {
        const Room inner = RocePortWrapper::room();
        if (under_way_.empty()) return inner;
        if (lane_.has_room_at() == never) return Room::none;
        return lane_.has_room_at() > Clock::now() ? std::min(inner, Room::acknowledgements) : inner;
    }

    std::size_t drain(Instant deadline) override {
        while (!under_way_.empty() && Clock::now() < deadline) {
            if (!pass_on_due()) sys::sleep_for(pause_without_room);
        }
        return RocePortWrapper::drain(deadline) + lane_.bytes;
    }

private:
    struct Entry {
        Instant due;
        PacketBatch::GsoBatch packets;
        std::vector<std::byte> bytes;
    };

    [[nodiscard]] bool is_in_use() const { return link_.is_slow() || !under_way_.empty(); }

    // Passes on one GSO batch, if it is due and there is room for it.
    bool pass_on_due() {
        Entry& first = under_way_.front();
        const Instant now = Clock::now();
        if (first.due > now) return false;
        if (RocePortWrapper::room() != Room::any) lost_ += resume();
        if (RocePortWrapper::room() != Room::any) return false;
        const std::uint32_t peer_qp = load_be<std::uint32_t>(first.bytes, 4) & roce::mask_24;
        if (RocePortWrapper::route_to(first.packets.path, peer_qp).room != Room::any &&
            now < first.due + longest_wait_for_ring)
            return false;
        if (!batch_) batch_.emplace(source_port(), udp_port());
        batch_->clear();
        first.packets.bytes = first.bytes;
        batch_->borrow(first.packets);
        link_.time_sending([&] { lost_ += RocePortWrapper::send(*batch_); });
        link_.leave(lane_, first.bytes.size());
        under_way_.pop_front();
        return true;
    }

    // The protocol resumes only what it sent itself, so this goes on until the inner port has sent all.
    void go_on() {
        const bool was_due = !under_way_.empty() && under_way_.front().due <= Clock::now();
        if (under_way_.empty()) lost_ += resume();
        // A message should not wait a whole slice behind the acknowledgement that left with it.
        const auto pass_on = [this] { return !under_way_.empty() && pass_on_due(); };
        const bool has_sent = pass_on();
        if (has_sent) pass_on();
        if ((was_due && !has_sent) || RocePortWrapper::room() != Room::any) {
            timer_.start(pause_without_room);
        } else if (!under_way_.empty()) {
            SlowLink::wake_on_time(timer_, under_way_.front().due);
        }
    }

    SlowLink& link_;
    SlowLink::Lane lane_;
    std::deque<Entry> under_way_;
    std::optional<PacketBatch> batch_;
    std::size_t lost_ = 0;
    Timer timer_;
};

}  // namespace

std::unique_ptr<transport::RocePortWrapper> SlowLink::make_roce_port(transport::RoceEvents& events) {
    return std::make_unique<SlowRocePort>(*this, events);
}

}  // namespace weft::provider::fault
