// The rules that explain why an access was refused.
#include "provider/check/rules.hpp"

namespace weft::provider::check {
namespace {

constexpr std::size_t most_ended_keys = 65'536;

// An iova fits if a 32-bit variable, signed or unsigned, would give it back unchanged.
bool fits_32_bits(Iova iova) { return number(iova) >> 32 == 0 || number(iova) >> 31 == UINT64_MAX >> 31; }

// The iova that the access would have had, if it or the region's had not lost its upper half.
std::optional<Iova> untruncated(const Region& region, const MemoryAccess& access) {
    // Virtual addresses on a zero-based region are another mistake.
    if (!fits_32_bits(access.iova) && (!fits_32_bits(region.iova) || region.iova == Iova{0}))
        return std::nullopt;
    const auto offset = static_cast<std::uint32_t>(number(access.iova) - number(region.iova));
    if (offset > region.length || access.length > region.length - offset) return std::nullopt;
    return region.iova + offset;
}

const Posted* request_behind(const QpRecord& record, Key key) {
    for (const PostedSend& send : record.sends) {
        if (!record.is_retired(send) && send.uses(key)) return &send;
    }
    const std::deque<Posted>& receives = record.receives->posted;
    const auto receive = std::ranges::find_if(receives, [&](const Posted& each) { return each.uses(key); });
    return receive == receives.end() ? nullptr : &*receive;
}

}  // namespace

void KeyRules::on_registered(const Region& region, Backtrace where) {
    ended_keys.erase(region.key);
    valid_keys[region.key] = where;
}

void KeyRules::on_invalidating(const Region& region, Accessor who, Invalidation how) {
    EndedKey ended{.finding = Finding::invalidated, .what = "invalidated"};
    if (how == Invalidation::by_peer) ended.what = "invalidated by the peer's Send with Invalidate";
    if (how == Invalidation::rebound) ended.what = "replaced by binding its window again";
    if (const QpRecord* record = tracker.find(who.qp); record != nullptr && how == Invalidation::local) {
        const auto send = std::ranges::find_if(record->sends, [&](const PostedSend& each) {
            return !record->is_retired(each) && each.invalidates == region.key;
        });
        if (send != record->sends.end()) ended.where = send->where;
    }
    record_end(region.key, ended);
}

void KeyRules::record_end(Key key, EndedKey ended) {
    const auto registration = valid_keys.extract(key);
    if (!registration) return;
    ended.registered = registration.mapped();
    ended_keys[key] = ended;
    ended_order.push_back(key);
    if (ended_order.size() <= most_ended_keys) return;
    ended_keys.erase(ended_order.front());
    ended_order.pop_front();
}

void KeyRules::on_refused(const MemoryAccess& access, AccessError error) {
    const QpRecord* record = tracker.find(access.who.qp);
    if (record == nullptr) return;
    const bool by_peer = (access.access & remote_access) != 0;
    const Posted* request = by_peer ? nullptr : request_behind(*record, access.key);
    const Site post{"the request was posted", request != nullptr ? request->where : nullptr};
    const std::string attempted =
        fmt::format("{} of QP {} {} {} bytes at {:#x} with key {:#x}",
                    by_peer ? "the peer" : fmt::format("request {:#x}", request != nullptr ? request->id : 0),
                    record->number(), (access.access & any_change) != 0 ? "tried to write" : "tried to read",
                    access.length, number(access.iova), number(access.key));

    if (const auto ended_entry = ended_keys.find(access.key);
        ended_entry != ended_keys.end() && error == AccessError::invalid_key) {
        const EndedKey& ended = ended_entry->second;
        return reporter.report(
            ended.finding, fmt::format("{}, which had been {}", attempted, ended.what),
            {post, {"the key was ended", ended.where}, {"it was registered", ended.registered}});
    }
    const Region* region = Device::get().memory().find(access.key);
    const auto registration = valid_keys.find(access.key);
    if (region == nullptr || registration == valid_keys.end()) return;
    const Site registered{"the key was registered", registration->second};

    const Region& backing = region->parent != nullptr ? *region->parent : *region;
    if (error == AccessError::not_mapped && (backing.access & IBV_ACCESS_ON_DEMAND) == 0) {
        reporter.report(Finding::unmapped, attempted + ", whose memory has been unmapped or protected",
                        {post, registered});
    } else if (const auto whole = untruncated(*region, access);
               whole && error == AccessError::out_of_bounds) {
        reporter.report(
            Finding::truncated_iova,
            fmt::format(
                "{}; the region starts at {:#x}, so {:#x}, which has the same low 32 bits, would have hit",
                attempted, number(region->iova), number(*whole)),
            {post, registered});
    }
}

}  // namespace weft::provider::check
