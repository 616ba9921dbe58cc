#include "provider/fault/slow_link.hpp"

#include "core/base/dice.hpp"

namespace weft::provider::fault {

Instant SlowLink::enter(Lane& lane, std::size_t size, Instant now) {
    const LinkSettings& link = settings_.link;
    if (link.rate == unlimited) free_at_ = now;
    free_at_ = std::max(free_at_, now) + std::chrono::nanoseconds{size * 8 * std::nano::den / link.rate};
    const auto spread = static_cast<std::uint64_t>(2 * link.jitter.count() + 1);
    const std::chrono::microseconds luck{roll_dice(settings_.fault.seed, "jitter", ++entries_) % spread};
    lane.last_departure = free_at_;
    lane.last_arrival =
        std::max({lane.last_arrival, free_at_, free_at_ + link.delay - link.jitter + luck - sending_time_});
    lane.bytes += size;
    bytes_under_way_ += size;
    return lane.last_arrival;
}

void SlowLink::wake_on_time(Timer& timer, Instant due) {
    const Instant early = due - std::chrono::microseconds{60};
    early > Clock::now() ? timer.start_at(early) : timer.start_soon();
}

}  // namespace weft::provider::fault
