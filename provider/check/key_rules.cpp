// The rules that explain why an access was refused.
#include "provider/check/rules.hpp"

namespace weft::provider::check {
namespace {

constexpr std::size_t most_dead_keys = 65'536;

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
    dead.erase(region.key);
    living[region.key] = where;
}

void KeyRules::on_invalidating(const Region& region, Accessor who, Invalidation how) {
    Death death{.finding = Finding::invalidated, .what = "invalidated"};
    if (how == Invalidation::by_peer) death.what = "invalidated by the peer's Send with Invalidate";
    if (how == Invalidation::rebound) death.what = "replaced by binding its window again";
    if (const QpRecord* record = tracker.find(who.qp); record != nullptr && how == Invalidation::local) {
        const auto send = std::ranges::find_if(record->sends, [&](const PostedSend& each) {
            return !record->is_retired(each) && each.invalidates == region.key;
        });
        if (send != record->sends.end()) death.where = send->where;
    }
    bury(region.key, death);
}

void KeyRules::bury(Key key, Death death) {
    const auto registration = living.extract(key);
    if (!registration) return;
    death.registered = registration.mapped();
    dead[key] = death;
    order_of_death.push_back(key);
    if (order_of_death.size() <= most_dead_keys) return;
    dead.erase(order_of_death.front());
    order_of_death.pop_front();
}

void KeyRules::on_refused(const MemoryAccess& access, AccessError error) {
    const QpRecord* record = tracker.find(access.who.qp);
    if (record == nullptr) return;
    const bool by_peer = (access.access & remote_access) != 0;
    const Posted* request = by_peer ? nullptr : request_behind(*record, access.key);
    const Site post{"the request was posted", request != nullptr ? request->where : nullptr};
    const std::string deed =
        fmt::format("{} of QP {} {} {} bytes at {:#x} with key {:#x}",
                    by_peer ? "the peer" : fmt::format("request {:#x}", request != nullptr ? request->id : 0),
                    record->number(), (access.access & any_change) != 0 ? "tried to write" : "tried to read",
                    access.length, number(access.iova), number(access.key));

    if (const auto grave = dead.find(access.key); grave != dead.end() && error == AccessError::invalid_key) {
        const Death& death = grave->second;
        return reporter.report(
            death.finding, fmt::format("{}, which had been {}", deed, death.what),
            {post, {"the key was ended", death.where}, {"it was registered", death.registered}});
    }
    const Region* region = Device::get().memory().find(access.key);
    const auto registration = living.find(access.key);
    if (region == nullptr || registration == living.end()) return;
    const Site registered{"the key was registered", registration->second};

    const Region& backing = region->parent != nullptr ? *region->parent : *region;
    if (error == AccessError::not_mapped && (backing.access & IBV_ACCESS_ON_DEMAND) == 0) {
        reporter.report(Finding::unmapped, deed + ", whose memory has been unmapped or protected",
                        {post, registered});
    } else if (const auto whole = untruncated(*region, access);
               whole && error == AccessError::out_of_bounds) {
        reporter.report(
            Finding::truncated_iova,
            fmt::format(
                "{}; the region starts at {:#x}, so {:#x}, which has the same low 32 bits, would have hit",
                deed, number(region->iova), number(*whole)),
            {post, registered});
    }
}

}  // namespace weft::provider::check
