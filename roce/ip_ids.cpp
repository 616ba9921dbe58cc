#include "roce/ip_ids.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/network/packet_batch.hpp"
#include "roce/icrc.hpp"

namespace weft::roce {
namespace {

constexpr std::uint32_t gso_ids = PacketBatch::max_gso_batch_length;
// IDs this near a counter's last value are accepted, since packets may be lost or overtaken.
constexpr std::uint32_t ids_ahead = 48;
constexpr std::uint32_t ids_behind = 8;
constexpr std::uint32_t ids_after_jump = 32;
constexpr std::uint32_t credit_per_damaged_packet = 64;
static_assert(gso_ids + 2 * (ids_ahead + ids_behind) + ids_after_jump + credit_per_damaged_packet < 429);

constexpr std::uint8_t zeros_of_no_counter = 4;
constexpr Duration shortest_tick = std::chrono::milliseconds{1};

bool is_within(std::uint16_t id, std::uint32_t first, std::uint32_t count) {
    return static_cast<std::uint16_t>(id - first) < count;
}

bool follows(std::uint16_t id, std::uint16_t last, std::uint32_t further = 0) {
    return is_within(id, last - ids_behind, ids_behind + ids_ahead + further);
}

}  // namespace

bool IpIds::admit(const Address& sender, std::optional<std::uint16_t> implied, ByteView datagram,
                  Instant now) {
    const auto ip = load_be<std::uint32_t>(sender.ip, 0);
    const std::uint64_t name = std::uint64_t{ip} << 16 | sender.port;
    Host& host = hosts_[(ip ^ ip >> 8 ^ ip >> 16 ^ ip >> 24) % hosts_.size()];
    Flow& stored = flows_[(name * 0x9e37'79b9'7f4a'7c15 >> 32) % flows_.size()];
    Flow flow = stored.sender == name ? stored : Flow{};

    if (!implied) {
        host.credit = std::min(host.credit - reach(host, flow, now) + credit_per_damaged_packet, full_credit);
        host.has_damaged = true;
        return false;
    }
    const std::uint16_t id = *implied;
    if (id >= gso_ids && !follows(id, flow.last) && !follows(id, host.last, reach(host, flow, now)) &&
        !confirms_jump(host, id, datagram)) {
        return false;
    }
    flow.sender = name;
    flow.last = id;
    flow.counts |= id >= gso_ids;
    if (id == 0 && flow.zeros < zeros_of_no_counter) ++flow.zeros;
    stored = flow;
    if (flow.counts) {
        host.last = id;
        host.heard_at = now;
    }
    return true;
}

// Returns how many IDs are believed beyond the predicted ones.
std::uint32_t IpIds::reach(const Host& host, const Flow& flow, Instant now) {
    if (!flow.counts && flow.zeros == zeros_of_no_counter) return 0;
    const bool is_new = flow.sender == 0;
    const std::int64_t wanted = !host.has_damaged || is_new ? all_ids : (now - host.heard_at) / shortest_tick;
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(wanted, 0, std::min(host.credit, all_ids)));
}

// A counter that has jumped goes on from there, or its packet is sent again. Damage does neither.
bool IpIds::confirms_jump(Host& host, std::uint16_t id, ByteView datagram) {
    const std::size_t hash = std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(datagram.data()), datagram.size() - icrc_size});
    const auto earlier = std::exchange(host.refused_id, id);
    const bool is_repeated = std::exchange(host.refused_hash, hash) == hash;
    if (!earlier || id == *earlier || !(is_repeated || is_within(id, *earlier + 1U, ids_after_jump)))
        return false;
    host.refused_id.reset();
    return true;
}

}  // namespace weft::roce
