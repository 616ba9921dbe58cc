#include "tools/cli/decode/clocks.hpp"

#include <map>
#include <numeric>

#include "tools/cli/decode/crossings.hpp"
#include "tools/cli/decode/decoder.hpp"

namespace weft::decode {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_samples = 65'536;  // All files share them.
constexpr Duration pcap_tick = 1us;           // A pcap file cuts its times to this.
constexpr Duration longest_flight = 1s;
constexpr Duration capture_distance = 1ms;  // Two captures that differ by less are taken to share a clock.

// What is known of one file's shift, less another's.
struct Bounds {
    std::optional<Duration> least;
    std::optional<Duration> most;
    std::optional<Duration> about;  // Two captures do not say which saw a message first.

    void add(const Bounds& other, Duration base) {
        if (other.least) least = std::max(least.value_or(Duration::min()), *other.least + base);
        if (other.most) most = std::min(most.value_or(Duration::max()), *other.most + base);
        if (other.about && !about) about = *other.about + base;
    }

    [[nodiscard]] bool allow(Duration shift) const {
        if (!least && !most) return abs(shift - *about) < capture_distance;
        const Duration low = least ? *least : *most - longest_flight;
        const Duration high = most ? *most : *least + longest_flight;
        return shift >= low - pcap_tick && shift <= high + pcap_tick;
    }

    // As NTP does, this takes the quickest message of each direction to have been equally quick.
    [[nodiscard]] Duration estimate() const {
        if (least && most) return Duration{std::midpoint(least->count(), most->count())};
        return least ? *least : most ? *most : *about;
    }
};

struct Sighting {
    Duration time{0};
    Viewpoint viewpoint = Viewpoint::passing;
    std::uint64_t count = 0;  // A message that repeats cannot be told from its twins, and is of no use.

    void add(const Message& message) { *this = {bounded(message.stamp.time), message.viewpoint, count + 1}; }
};

// Keeps a sample of each file's messages, and looks for it in the files that are read later.
class Survey final : public Sink {
public:
    explicit Survey(std::size_t files)
        : bounds(files), room_(std::max<std::size_t>(most_samples / files, 64)) {}

    [[nodiscard]] bool wants_fields() const override { return false; }
    [[nodiscard]] bool wants_drafts() const override { return true; }

    // The lowest keys are kept. Set-up messages go first, so that no quiet connection is passed over.
    void on_message(const Message& message) override {
        const bool is_setup = message.op.starts_with("mpa-") || message.op.starts_with("cm-");
        const std::uint64_t key = fingerprint(message) >> (is_setup ? 16 : 0);
        for (auto [at, end] = earlier_.equal_range(key); at != end; ++at) at->second.here.add(message);
        if (sample_.size() == room_ && key > sample_.rbegin()->first) return;
        sample_[key].add(message);
        if (sample_.size() > room_) sample_.erase(std::prev(sample_.end()));
    }

    void finish(const Totals&) override {
        for (auto& [key, earlier] : earlier_) {
            const Sighting here = std::exchange(earlier.here, {});
            if (here.count != 1) continue;
            compare(file, here, earlier.file, earlier.there);
            compare(earlier.file, earlier.there, file, here);
        }
        for (const auto& [key, sighting] : std::exchange(sample_, {})) {
            if (sighting.count == 1) earlier_.emplace(key, Earlier{file, sighting});
        }
    }

    std::size_t file = 0;
    std::vector<std::map<std::size_t, Bounds>> bounds;  // For each file, against those that it is related to.

private:
    struct Earlier {
        std::size_t file;
        Sighting there;
        Sighting here;
    };

    void compare(std::size_t one, const Sighting& ours, std::size_t other, const Sighting& theirs) {
        Bounds found;
        (ours.viewpoint > theirs.viewpoint   ? found.least
         : ours.viewpoint < theirs.viewpoint ? found.most
                                             : found.about) = theirs.time - ours.time;
        bounds[one][other].add(found, Duration{0});
    }

    std::size_t room_;
    std::map<std::uint64_t, Sighting> sample_;
    std::multimap<std::uint64_t, Earlier> earlier_;
};

// Places files one by one, each against those that have been placed.
class Placement {
public:
    Placement(const Survey& survey, std::vector<std::optional<Duration>> starts)
        : survey_(survey), starts_(std::move(starts)), clocks_(starts_.size()), is_placed_(starts_.size()) {}

    std::vector<FileClock> place_all() {
        std::optional<std::size_t> first;
        for (std::size_t root = 0; root < starts_.size(); ++root) {
            if (is_placed_[root] || !starts_[root]) continue;
            if (!first) first = root;
            clocks_[root].shift = bounded(gap(*first, root));
            place_relatives_of(root);
        }
        Duration origin{0};
        for (const FileClock& clock : clocks_) origin = std::min(origin, clock.shift);
        for (FileClock& clock : clocks_) clock.shift = bounded(clock.shift - origin);
        return clocks_;
    }

private:
    // By their own clocks, how much later the second file begins. A host may think that it is 1970.
    [[nodiscard]] Duration gap(std::size_t from, std::size_t to) const {
        constexpr Duration limit{std::int64_t{1} << 61};
        return std::clamp(*starts_[to] - *starts_[from], -limit, limit);
    }

    void place_relatives_of(std::size_t root) {
        is_placed_[root] = true;
        std::vector<std::size_t> placed{root};
        for (std::size_t next = 0; next < placed.size(); ++next) {
            for (const auto& [file, bounds] : survey_.bounds[placed[next]]) {
                clocks_[root].is_related = clocks_[file].is_related = true;
                if (is_placed_[file]) continue;
                clocks_[file].shift = bounded(shift_of(file));
                clocks_[file].ahead = clocks_[root].shift + gap(root, file) - clocks_[file].shift;
                is_placed_[file] = true;
                placed.push_back(file);
            }
        }
    }

    // Files of one host have one clock, which is better than any estimate.
    [[nodiscard]] Duration shift_of(std::size_t file) const {
        Bounds all;
        for (const auto& [other, bounds] : survey_.bounds[file]) {
            if (is_placed_[other]) all.add(bounds, clocks_[other].shift);
        }
        for (const auto& [other, bounds] : survey_.bounds[file]) {
            const Duration on_same_clock = clocks_[other].shift + gap(other, file);
            if (is_placed_[other] && all.allow(on_same_clock)) return on_same_clock;
        }
        return all.estimate();
    }

    const Survey& survey_;
    std::vector<std::optional<Duration>> starts_;  // The time of each file's first record.
    std::vector<FileClock> clocks_;
    std::vector<bool> is_placed_;
};

}  // namespace

Result<std::vector<FileClock>, Refusal> align_clocks(std::span<const Source> sources) {
    // Small files go first: all of a short trace is then looked for in a long capture.
    std::vector<std::size_t> order(sources.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t file) { return sources[file].size; });

    Survey survey{sources.size()};
    std::vector<std::optional<Duration>> starts(sources.size());
    for (const std::size_t file : order) {
        survey.file = file;
        Decoder decoder{survey};
        const Ending ending = read_capture(sources[file].read, [&](const Packet& packet) {
            if (!starts[file]) starts[file] = packet.time;
            decoder.feed(packet);
        });
        if (!ending) return failure(Refusal{file, ending.error()});
        decoder.finish();
    }
    return Placement{survey, std::move(starts)}.place_all();
}

}  // namespace weft::decode
