#include "core/memory/memory_table.hpp"

#include "core/queues/observer.hpp"
#include "core/settings/refusal.hpp"

namespace weft {
namespace {

// Other iWARP devices put STags 0 to 2 in their empty messages.
constexpr std::uint32_t reserved_index = 0;

Result<std::uint64_t, AccessError> offset_within(const Region& region, Iova iova, std::uint64_t length) {
    if (wraps(iova, length)) return failure(AccessError::wraps);
    const std::uint64_t offset = number(iova) - number(region.iova);
    if (iova < region.iova || offset > region.length || length > region.length - offset) {
        return failure(AccessError::out_of_bounds);
    }
    return offset;
}

[[gnu::cold, gnu::noinline]] void report_lost(const Region& region, Key key, MutableBytes span) {
    log::error(
        "{} bytes at {} were freed, unmapped, protected or truncated while registered under key {:#x}{} "
        "({} bytes at iova {:#x}): call ibv_dereg_mr first",
        span.size(), static_cast<void*>(span.data()), number(region.key),
        key != region.key ? fmt::format(", to which window {:#x} is bound", number(key)) : "", region.length,
        number(region.iova));
}

Result<PageWatch> watch_over(const MemoryTable::Range& range) {
    PageWatch watch;
    if ((range.access & IBV_ACCESS_ON_DEMAND) != 0 || watch.add({range.base, range.length})) return watch;
    return refuse(std::errc::not_enough_memory, "there is no memory to record a region's pages");
}

void make_invalid(Region& region) {
    region.valid = false;
    region.watch.clear();
    if (region.parent != nullptr) --std::exchange(region.parent, nullptr)->bound_windows;
}

void invalidate_for(Region& region, Accessor who, Invalidation how) {
    if (region.valid) Observer::tell([&](Observer& observer) { observer.on_invalidating(region, who, how); });
    make_invalid(region);
}

Result<> ask_to_register() {
    return Observer::ask([](Observer& observer) { return observer.on_registering(); });
}

void tell_registered(const Region& region) {
    Observer::tell([&](Observer& observer) { observer.on_registered(region); });
}

}  // namespace

std::string_view describe(AccessError error) {
    switch (error) {
        case AccessError::invalid_key: return "the key is unknown, stale or invalidated";
        case AccessError::wrong_owner: return "the key belongs to another PD or QP";
        case AccessError::no_rights: return "the region lacks the access rights";
        case AccessError::out_of_bounds: return "the range is outside the region";
        case AccessError::wraps: return "the range wraps around 2^64";
        case AccessError::not_mapped: return "the region's memory is not mapped there";
        case AccessError::wrong_kind: return "the key is of the wrong kind of region or window";
        case AccessError::still_valid: return "the key is still valid: invalidate it first";
        case AccessError::has_windows: return "windows are bound to the region";
    }
    return "unknown error";
}

Result<> MemoryTable::check_registration(const Range& range, std::uint64_t replaced_bytes) const {
    if (wraps(range.iova, range.length)) {
        return refuse(std::errc::invalid_argument, "a region of {} bytes at iova {:#x} wraps around 2^64",
                      range.length, number(range.iova));
    }
    if (lacks_local_write(range.access)) {
        return refuse(std::errc::invalid_argument,
                      "access {:#x} lets a peer change the region, so it needs IBV_ACCESS_LOCAL_WRITE too",
                      range.access);
    }
    WEFT_TRY(check_limit(settings_, "max_mr_size", settings_.max_mr_size, range.length));
    const std::uint64_t budget = settings_.max_registered_bytes;
    if (budget != unlimited && registered_bytes_ - replaced_bytes + range.length > budget) {
        return refuse(std::errc::not_enough_memory,
                      "max_registered_bytes is {}{}; {} are registered and {} more were requested: "
                      "deregister some, or raise the setting",
                      budget, under_profile(settings_), registered_bytes() - replaced_bytes, range.length);
    }
    return {};
}

Region& MemoryTable::insert(Region::Kind kind, PdId pd) {
    // The limits keep half the indexes free, so this loop ends.
    for (;;) {
        const Key key = std::exchange(next_key_, keys_.next());
        regions_.prefetch(index_of(next_key_));
        if (index_of(key) == reserved_index || find_index(key) != nullptr) continue;
        Region& region = regions_.insert(
            index_of(key), std::make_unique<Region>(Region{.kind = kind, .key = key, .pd = pd}));
        ++(region.is_window() ? window_count_ : region_count_);
        return region;
    }
}

void MemoryTable::assign(Region& region, const Range& range) {
    registered_bytes_ = registered_bytes_ - region.length + range.length;
    region.valid = true;
    region.pd = range.pd;
    region.base = range.base;
    region.length = range.length;
    region.iova = range.iova;
    region.access = range.access;
    tell_registered(region);
}

Result<Region*> MemoryTable::add_region(const Range& range) {
    WEFT_TRY(check_registration(range, 0));
    WEFT_TRY(
        check_limit(settings_, "max_mr", settings_.max_mr, region_count_ + 1, std::errc::not_enough_memory));
    WEFT_TRY(ask_to_register());
    auto watch = watch_over(range);
    if (!watch) return failure(watch.error());
    Region& region = insert(Region::Kind::ordinary, range.pd);
    region.watch.swap(*watch);
    assign(region, range);
    return &region;
}

Result<Region*> MemoryTable::add_fast_region(PdId pd, std::uint32_t max_pages) {
    if (max_pages == 0) return refuse(std::errc::invalid_argument, "a fast region needs at least one page");
    WEFT_TRY(check_limit(settings_, "max_fast_reg_pages", settings_.max_fast_reg_pages, max_pages));
    WEFT_TRY(
        check_limit(settings_, "max_mr", settings_.max_mr, region_count_ + 1, std::errc::not_enough_memory));
    WEFT_TRY(ask_to_register());
    PageList list;
    list.pages.reserve(max_pages);
    Region& region = insert(Region::Kind::fast, pd);
    region.max_pages = max_pages;
    region.list = std::move(list);
    return &region;
}

Result<Region*> MemoryTable::add_window(PdId pd, Region::Kind kind) {
    WEFT_TRY(
        check_limit(settings_, "max_mw", settings_.max_mw, window_count_ + 1, std::errc::not_enough_memory));
    return &insert(kind, pd);
}

Result<> MemoryTable::change_region(Region& region, const Range& range, bool keeps_pages) {
    if (region.kind != Region::Kind::ordinary) {
        return refuse(std::errc::invalid_argument, "a fast region is changed by a register request");
    }
    if (region.bound_windows != 0) {
        return refuse(std::errc::device_or_resource_busy, "region {:#x} cannot change: {} windows are bound",
                      number(region.key), region.bound_windows);
    }
    WEFT_TRY(check_registration(range, region.length));
    WEFT_TRY(ask_to_register());
    if (!keeps_pages || ((region.access ^ range.access) & IBV_ACCESS_ON_DEMAND) != 0) {
        auto watch = watch_over(range);
        if (!watch) return failure(watch.error());
        region.watch.swap(*watch);
    }
    assign(region, range);
    return {};
}

Result<> MemoryTable::check_removable(const Region& region) {
    if (region.bound_windows == 0) return {};
    return refuse_quietly(std::errc::device_or_resource_busy, "region {:#x} still has {} windows bound",
                          number(region.key), region.bound_windows);
}

Result<> MemoryTable::remove(Region& region) {
    WEFT_TRY(check_removable(region));
    Observer::tell([&](Observer& observer) { observer.on_deregistering(region); });
    make_invalid(region);
    if (region.kind == Region::Kind::ordinary) registered_bytes_ -= region.length;
    --(region.is_window() ? window_count_ : region_count_);
    regions_.erase(index_of(region.key));
    return {};
}

std::uint64_t MemoryTable::registered_bytes() const {
    return static_cast<std::uint64_t>(std::min<__uint128_t>(registered_bytes_, unlimited));
}

Region* MemoryTable::find_index(Key key) {
    Region* region = regions_.find(index_of(key));
    if (region != nullptr && region->kind != Region::Kind::ordinary) lock_remappable_();
    return region;
}

Region* MemoryTable::find(Key key) {
    Region* region = find_index(key);
    return region != nullptr && region->key == key ? region : nullptr;
}

Result<Region*, AccessError> MemoryTable::find_valid(Key key, Accessor who) {
    Region* region = find(key);
    if (region == nullptr || !region->valid) return failure(AccessError::invalid_key);
    if (region->pd != who.pd) return failure(AccessError::wrong_owner);
    if (region->kind == Region::Kind::window_type2 && region->bound_qp != who.qp) {
        return failure(AccessError::wrong_owner);
    }
    return region;
}

Result<void, AccessError> MemoryTable::fast_register(const Remap& remap, Accessor who) {
    Region* region = find_index(remap.key);
    if (region == nullptr) return failure(AccessError::invalid_key);
    if (region->kind != Region::Kind::fast) return failure(AccessError::wrong_kind);
    if (region->pd != who.pd) return failure(AccessError::wrong_owner);
    if (region->valid) return failure(AccessError::still_valid);
    if (wraps(remap.iova, remap.length)) return failure(AccessError::wraps);
    const PageList& list = remap.list;
    const __uint128_t covered = __uint128_t{list.page_size} * list.pages.size();
    if (list.pages.size() > region->max_pages || __uint128_t{list.first_offset} + remap.length > covered) {
        return failure(AccessError::out_of_bounds);
    }
    region->valid = true;
    region->key = remap.key;
    region->access = remap.access;
    region->iova = remap.iova;
    region->length = remap.length;
    region->list = list;
    region->watch.swap(remap.watch);
    tell_registered(*region);
    return {};
}

Result<void, AccessError> MemoryTable::bind_window(const Remap& remap, Accessor who) {
    Region* window = find_index(remap.key);
    if (window == nullptr) return failure(AccessError::invalid_key);
    if (!window->is_window()) return failure(AccessError::wrong_kind);
    if (window->pd != who.pd) return failure(AccessError::wrong_owner);
    if (window->kind == Region::Kind::window_type2) {
        if (window->valid) return failure(AccessError::still_valid);
        if (remap.length == 0) return failure(AccessError::out_of_bounds);
    } else if (remap.length == 0) {  // A length of 0 unbinds a type 1 window.
        invalidate_for(*window, who, Invalidation::rebound);
        window->key = remap.key;
        return {};
    }

    const auto found = find_valid(remap.parent, who);
    if (!found) return failure(found.error());
    Region& parent = **found;
    if (parent.is_window()) return failure(AccessError::wrong_kind);
    const Access needed =
        IBV_ACCESS_MW_BIND | ((remap.access & remote_change) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
    if ((parent.access & needed) != needed) return failure(AccessError::no_rights);
    const auto offset = offset_within(parent, remap.iova, remap.length);
    if (!offset) return failure(offset.error());

    invalidate_for(*window, who, Invalidation::rebound);
    ++parent.bound_windows;
    window->valid = true;
    window->key = remap.key;
    window->access = remap.access & remote_access;
    window->iova = iova_for(number(remap.iova), remap.access);
    window->length = remap.length;
    window->parent = &parent;
    window->parent_offset = *offset;
    window->bound_qp = who.qp;
    tell_registered(*window);
    return {};
}

Result<void, AccessError> MemoryTable::invalidate(Key key, Accessor who, bool by_peer) {
    Region* region = find(key);
    if (region == nullptr) return failure(AccessError::invalid_key);
    if (region->kind != Region::Kind::fast && region->kind != Region::Kind::window_type2) {
        return failure(AccessError::wrong_kind);
    }
    if (region->pd != who.pd) return failure(AccessError::wrong_owner);
    // Storage protocols invalidate before every use, whatever the state.
    if (!region->valid) return {};
    WEFT_TRY(find_valid(key, who));
    if (region->bound_windows != 0) return failure(AccessError::has_windows);
    invalidate_for(*region, who, by_peer ? Invalidation::by_peer : Invalidation::local);
    return {};
}

Result<void, AccessError> MemoryTable::invalidate_for_peer(Key key, Accessor who) {
    const auto region = find_valid(key, who);
    if (!region) return failure(region.error());
    if (((*region)->access & remote_access) == 0) return failure(AccessError::no_rights);
    return invalidate(key, who, true);
}

Result<Extent, AccessError> MemoryTable::check_access(Key key, Iova iova, std::uint64_t length, Access access,
                                                      Accessor who) {
    if (length == 0) return Extent{};
    const auto found = find_valid(key, who);
    if (!found) return failure(found.error());
    const Region& region = **found;
    if (region.is_window() && (access & remote_access) == 0) return failure(AccessError::wrong_kind);
    if ((region.access & access) != access) return failure(AccessError::no_rights);
    const auto offset = offset_within(region, iova, length);
    if (!offset) return failure(offset.error());

    return Extent{region.is_window() ? *region.parent : region, *offset + region.parent_offset, length};
}

bool MemoryTable::begin_access(Extent extent, Key key, bool for_writing) const {
    const Region& region = extent.region();
    const bool is_on_demand = extent.is_on_demand();
    const bool asks_kernel = is_on_demand || settings_.guard_memory;
    while (!extent.empty()) {
        const MutableBytes span = extent.take_span();
        if (region.watch.begin_access(span, for_writing) && (!asks_kernel || fault_in_(span, for_writing)))
            continue;
        if (!is_on_demand) report_lost(region, key, span);
        return false;
    }
    return true;
}

Result<Extent, AccessError> MemoryTable::resolve(Key key, Iova iova, std::uint64_t length, Access access,
                                                 Accessor who) {
    auto extent = check_access(key, iova, length, access, who);
    if (extent && !extent->empty() && !begin_access(*extent, key, (access & any_change) != 0)) {
        extent = failure(AccessError::not_mapped);
    }
    Observer::tell(
        [=, &extent](Observer& observer) { observer.on_access({key, iova, length, access, who}, extent); });
    return extent;
}

}  // namespace weft
