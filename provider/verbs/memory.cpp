// The verbs of regions and windows.
#include "provider/shim/memory_watch.hpp"
#include "provider/verbs/objects.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

constexpr Access known_access = IBV_ACCESS_LOCAL_WRITE | remote_access | IBV_ACCESS_MW_BIND |
                                IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                                IBV_ACCESS_OPTIONAL_RANGE;

Result<> check_memory(Device& device, const MemoryTable::Range& range) {
    if ((range.access & ~known_access) != 0) {
        return refuse(std::errc::invalid_argument, "access {:#x} has the unknown flags {:#x}", range.access,
                      range.access & ~known_access);
    }
    const bool on_demand = (range.access & IBV_ACCESS_ON_DEMAND) != 0;
    if (on_demand && !device.settings().on_demand_paging) {
        return refuse(std::errc::not_supported, "on_demand_paging is off{}",
                      under_profile(device.settings()));
    }
    if (on_demand && range.length == SIZE_MAX) {
        return refuse_quietly(std::errc::not_supported,
                              "implicit on-demand paging is not supported: name a range");
    }
    if (wraps(Iova{address_of(range.base)}, range.length)) {
        return refuse(std::errc::invalid_argument, "{} bytes at {} wrap around the address space",
                      range.length, static_cast<void*>(range.base));
    }
    if (on_demand) return {};

    const bool for_writing = (range.access & any_change) != 0;
    const auto mapped = device.address_space().check({range.base, range.length}, for_writing);
    if (mapped) return {};
    if (mapped.error() != std::errc::bad_address) {
        return refuse(
            mapped.error(),
            "cannot register {} bytes, more than the host's memory, without /proc: mount it, or use "
            "IBV_ACCESS_ON_DEMAND",
            range.length);
    }
    return refuse(
        mapped.error(),
        "cannot register {} bytes at {}: not all of them are mapped {}, or their file ends before them",
        range.length, static_cast<void*>(range.base), for_writing ? "writable" : "readable");
}

Result<ibv_mr*> wrap_region(ibv_pd* pd, const Result<Region*>& region) {
    if (!region) return failure(region.error());
    Mr& mr = *Context::of(pd->context).add<Mr>(Pd::of(pd), **region);
    mr.context = pd->context;
    mr.pd = pd;
    mr.lkey = mr.rkey = number(mr.entry.key);
    mr.handle = index_of(mr.entry.key);
    mr.access = static_cast<int>(mr.entry.access);
    return &mr;
}

ibv_mr* register_region(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, int flags) {
    return creating_verb([&](Device& device) -> Result<ibv_mr*> {
        if (device.settings().strict &&
            (iova ^ address_of(address)) % static_cast<std::uint64_t>(getpagesize()) != 0) {
            return refuse(std::errc::invalid_argument,
                          "iova {:#x} and address {} need the same offset in their pages, as in Linux", iova,
                          address);
        }
        const auto access = static_cast<Access>(flags);
        const MemoryTable::Range range{Pd::of(pd).id, static_cast<std::byte*>(address), length,
                                       iova_for(iova, access), access};
        WEFT_TRY(check_memory(device, range));
        return wrap_region(pd, device.memory().add_region(range));
    });
}

// The keys stay. If the change is refused, the region stays as it was.
int reregister_region(ibv_mr* handle, int changes, ibv_pd* pd, void* address, std::size_t length, int flags) {
    return verb([&](Device& device) -> Result<> {
        Mr& mr = Mr::of(handle);
        const Region& old = mr.entry;
        MemoryTable::Range range{old.pd, old.base, old.length, old.iova, old.access};
        const bool moves = (changes & IBV_REREG_MR_CHANGE_PD) != 0;
        if (moves && (pd == nullptr || pd->context != mr.context)) {
            return refuse(std::errc::invalid_argument, "a region can move only to a PD of its own context");
        }
        if (moves) range.pd = Pd::of(pd).id;
        if ((changes & IBV_REREG_MR_CHANGE_ACCESS) != 0) range.access = static_cast<Access>(flags);
        if ((changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
            range.base = static_cast<std::byte*>(address);
            range.length = length;
            range.iova = Iova{address_of(address)};
        }
        range.iova = iova_for(number(range.iova), range.access);
        WEFT_TRY(check_memory(device, range));
        WEFT_TRY(
            device.memory().change_region(mr.entry, range, (changes & IBV_REREG_MR_CHANGE_TRANSLATION) == 0));
        if (moves) mr.owner.reset(&Pd::of(pd));
        mr.access = static_cast<int>(range.access);
        return {};
    });
}

// Every access is resolved under the same lock, so none happens once this has returned.
int deregister_region(ibv_mr* handle) {
    const int error = verb([&](Device&) -> Result<> {
        Mr& mr = Mr::of(handle);
        WEFT_TRY(MemoryTable::check_removable(mr.entry));
        Context::of(mr.context).remove(mr);
        return {};
    });
    if (error == 0) shim::memory_watch->free_kept_blocks();
    return error;
}

Result<> prefetch(MemoryTable& memory, const ibv_sge& sge, ibv_advise_mr_advice advice, PdId pd) {
    const Region* region = memory.find(Key{sge.lkey});
    if (region != nullptr && (region->access & IBV_ACCESS_ON_DEMAND) == 0) {
        return refuse(std::errc::invalid_argument, "ibv_advise_mr: lkey {:#x} is not an on-demand region",
                      sge.lkey);
    }
    const Access access =
        advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? Access{IBV_ACCESS_LOCAL_WRITE} : local_read;
    // Present pages need no preparation, so without faults there is only the range to check.
    const auto granted = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT
                             ? memory.check_access(Key{sge.lkey}, Iova{sge.addr}, sge.length, access, {pd})
                             : memory.resolve(Key{sge.lkey}, Iova{sge.addr}, sge.length, access, {pd});
    if (granted) return {};
    const bool forbidden =
        granted.error() == AccessError::wrong_owner || granted.error() == AccessError::no_rights;
    return refuse_quietly(forbidden ? std::errc::operation_not_permitted : std::errc::bad_address,
                          "ibv_advise_mr: {} bytes at {:#x} of lkey {:#x}: {}", sge.length, sge.addr,
                          sge.lkey, describe(granted.error()));
}

int advise(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* list, std::uint32_t count) {
    return verb([&](Device& device) -> Result<> {
        if (!device.settings().on_demand_paging || advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) {
            return failure(std::errc::not_supported);
        }
        if ((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) != 0) {
            return refuse(std::errc::invalid_argument, "ibv_advise_mr: unknown flags {:#x}", flags);
        }
        for (const ibv_sge& sge : std::span{list, count}) {
            WEFT_TRY(prefetch(device.memory(), sge, advice, Pd::of(pd).id));
        }
        return {};
    });
}

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type) {
    return creating_verb([&](Device& device) -> Result<ibv_mw*> {
        if (device.settings().max_mw == 0) {
            return refuse(std::errc::not_supported, "there are no memory windows: max_mw is 0{}",
                          under_profile(device.settings()));
        }
        if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
            return refuse(std::errc::invalid_argument, "a memory window's type is 1 or 2, not {}", int{type});
        }
        const auto region = device.memory().add_window(
            Pd::of(pd).id, type == IBV_MW_TYPE_1 ? Region::Kind::window_type1 : Region::Kind::window_type2);
        if (!region) return failure(region.error());
        ibv_mw* mw = Context::of(pd->context).add<Mw>(Pd::of(pd), **region);
        *mw = {pd->context, pd, number((*region)->key), index_of((*region)->key), type};
        return mw;
    });
}

int deallocate_window(ibv_mw* mw) { return destroy(mw->context, Mw::of(mw)); }

}  // namespace

ibv_mr* allocate_fast_region(ibv_pd* pd, std::uint32_t max_pages) {
    return creating_verb([&](Device& device) {
        return wrap_region(pd, device.memory().add_fast_region(Pd::of(pd).id, max_pages));
    });
}

void add_memory_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"reg_mr", register_region},
                                         {"rereg_mr", reregister_region},
                                         {"dereg_mr", deregister_region},
                                         {"advise_mr", advise},
                                         {"alloc_mw", allocate_window},
                                         {"dealloc_mw", deallocate_window}});
}

}  // namespace weft::provider
