// The device's regions and windows. Every access to application memory is granted here, by `resolve`.
#pragma once

#include <string_view>

#include "core/base/interface.hpp"
#include "core/base/result.hpp"
#include "core/memory/region_index.hpp"
#include "core/settings/settings.hpp"

namespace weft {

enum class AccessError : std::uint8_t {
    invalid_key,  // The key is unknown, stale or invalidated.
    wrong_owner,  // The key is another PD's, or its window is bound to another QP.
    no_rights,
    out_of_bounds,
    wraps,
    not_mapped,  // The region has lost those pages, or is on demand and has a hole there.
    wrong_kind,
    still_valid,
    has_windows,
};

std::string_view describe(AccessError error);

// The PD and the QP on whose behalf memory is accessed.
struct Accessor {
    PdId pd{};
    QpId qp{};
};

// What a register or bind request makes of a fast region or a window.
struct Remap {
    Key key{};  // Its index names the target; the whole is the target's new key.
    Access access = 0;
    Iova iova{};  // A window's iova is in its parent's numbering.
    std::uint64_t length = 0;
    PageList list;  // Only a fast region has a page list.
    Key parent{};   // Only a window has a parent.
    // This watches the pages of `list` from the post on, until the region takes it over.
    mutable PageWatch watch;
};

class MemoryTable : NonMovable {
public:
    // Makes the pages of an on-demand region present, or says that it cannot.
    using FaultIn = bool (*)(MutableBytes span, bool for_writing);

    struct Range {
        PdId pd{};
        std::byte* base = nullptr;
        std::uint64_t length = 0;
        Iova iova{};
        Access access = 0;
    };

    // Requests change fast regions and windows, so this is called before a request uses one.
    using LockRemappable = void (*)();

    MemoryTable(
        const Settings& settings, std::uint64_t secret, FaultIn fault_in, LockRemappable lock = [] {})
        : settings_(settings), keys_(secret), fault_in_(fault_in), lock_remappable_(lock) {}

    // A forked child must not hand out the keys that its parent and its siblings do.
    void change_secret(std::uint64_t secret) {
        keys_ = KeySequence{secret};
        next_key_ = keys_.next();
    }

    // These serve the application's verbs. A region stays at its address until it is removed.
    Result<Region*> add_region(const Range& range);
    Result<Region*> add_fast_region(PdId pd, std::uint32_t max_pages);
    Result<Region*> add_window(PdId pd, Region::Kind kind);
    // With `keeps_pages`, the region does not get back the pages that it has lost.
    Result<> change_region(Region& region, const Range& range, bool keeps_pages = false);
    static Result<> check_removable(const Region& region);
    Result<> remove(Region& region);
    [[nodiscard]] std::uint64_t registered_bytes() const;

    // These carry out requests, from a send queue or from a peer.
    Result<void, AccessError> fast_register(const Remap& remap, Accessor who);
    Result<void, AccessError> bind_window(const Remap& remap, Accessor who);
    Result<void, AccessError> invalidate(Key key, Accessor who) { return invalidate(key, who, false); }
    // A peer may invalidate only a key that grants remote access (RFC 5042 §6.4.5).
    Result<void, AccessError> invalidate_for_peer(Key key, Accessor who);

    // An empty range is always granted: its key means nothing (RFC 5041 §7.1, RFC 5040 §5.2.1).
    Result<Extent, AccessError> resolve(Key key, Iova iova, std::uint64_t length, Access access,
                                        Accessor who);

    // Makes the checks of `resolve` except those of the pages, so the result must not be accessed.
    Result<Extent, AccessError> check_access(Key key, Iova iova, std::uint64_t length, Access access,
                                             Accessor who);

    // Returns the region or window with exactly this key, whether or not it is valid.
    Region* find(Key key);

private:
    Result<> check_registration(const Range& range, std::uint64_t replaced_bytes) const;
    Region& insert(Region::Kind kind, PdId pd);
    Region* find_index(Key key);
    Result<Region*, AccessError> find_valid(Key key, Accessor who);
    Result<void, AccessError> invalidate(Key key, Accessor who, bool by_peer);
    [[nodiscard]] bool begin_access(Extent extent, Key key, bool for_writing) const;
    void assign(Region& region, const Range& range);

    const Settings& settings_;
    KeySequence keys_;
    Key next_key_ = keys_.next();
    FaultIn fault_in_;
    LockRemappable lock_remappable_;
    RegionIndex regions_;
    std::uint32_t region_count_ = 0;
    std::uint32_t window_count_ = 0;
    __uint128_t registered_bytes_ = 0;  // Overlapping regions can add up to more than 2^64.
};

}  // namespace weft
