// A memory region or window, and a checked range within one.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/memory/keys.hpp"
#include "core/memory/page_watch.hpp"

namespace weft {

// A set of `ibv_access_flags`. Reading locally needs none.
using Access = unsigned;
inline constexpr Access local_read = 0;
inline constexpr Access remote_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr Access remote_change = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr Access any_change = IBV_ACCESS_LOCAL_WRITE | remote_change;

// Whatever a peer may change, the application must be able to change too.
constexpr bool lacks_local_write(Access access) {
    return (access & remote_change) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0;
}

constexpr Iova iova_for(std::uint64_t requested, Access access) {
    return Iova{(access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : requested};
}

// Returns the bytes that `count` pages hold from `first_offset` on, which lies within them. It saturates.
constexpr std::uint64_t bytes_in_pages(std::uint64_t count, std::uint64_t page_size,
                                       std::uint64_t first_offset) {
    return static_cast<std::uint64_t>(
        std::min<__uint128_t>(__uint128_t{page_size} * count - first_offset, UINT64_MAX));
}

struct PageList {
    std::vector<std::byte*> pages;
    std::uint64_t page_size = 0;     // A power of two.
    std::uint64_t first_offset = 0;  // The region's first byte lies here within the first page.

    // Calls `visit` with each contiguous run of the first `length` bytes, for as long as it returns true.
    template <typename Visit>
    [[nodiscard]] bool all_runs(std::uint64_t length, Visit visit) const {
        MutableBytes run;
        for (std::size_t i = 0; i < pages.size() && length != 0; ++i) {
            const std::uint64_t offset = i == 0 ? first_offset : 0;
            const MutableBytes part{pages[i] + offset, std::min(length, page_size - offset)};
            length -= part.size();
            const bool continues = address_of(part.data()) == address_of(run.data()) + run.size();
            if (!continues && !run.empty() && !visit(run)) return false;
            run = continues ? MutableBytes{run.data(), run.size() + part.size()} : part;
        }
        return run.empty() || visit(run);
    }
};

struct Region {
    enum class Kind : std::uint8_t { ordinary, fast, window_type1, window_type2 };

    Kind kind = Kind::ordinary;
    bool valid = false;
    Key key{};
    Access access = 0;
    PdId pd{};
    Iova iova{};
    std::uint64_t length = 0;

    std::byte* base = nullptr;  // An ordinary region is one range, with no page list.

    std::uint32_t max_pages = 0;  // Only a fast region has this and the list.
    PageList list;

    std::uint32_t bound_windows = 0;  // Ordinary and fast regions can both have windows.
    PageWatch watch;                  // It is empty if the region is invalid or on demand.

    Region* parent = nullptr;  // Only a bound window has a parent.
    std::uint64_t parent_offset = 0;
    QpId bound_qp{};  // Only a type 2 window is bound to a QP.

    [[nodiscard]] bool is_window() const { return kind == Kind::window_type1 || kind == Kind::window_type2; }
};

// Bytes that the memory table has granted. They stay valid until the table next changes.
class Extent {
public:
    Extent() = default;
    Extent(const Region& region, std::uint64_t offset, std::uint64_t length)
        : region_(&region), offset_(offset), length_(length) {}

    [[nodiscard]] bool empty() const { return length_ == 0; }
    [[nodiscard]] std::uint64_t size() const { return length_; }
    // The result is never a window. The extent must not be empty.
    [[nodiscard]] const Region& region() const { return *region_; }
    [[nodiscard]] bool is_on_demand() const {
        return !empty() && (region_->access & IBV_ACCESS_ON_DEMAND) != 0;
    }

    // Removes and returns the first contiguous span.
    MutableBytes take_span() {
        order_accesses();
        MutableBytes span;
        if (region_->kind == Region::Kind::ordinary) {
            span = {region_->base + offset_, length_};
        } else {
            const PageList& list = region_->list;
            const std::uint64_t position = list.first_offset + offset_;
            const std::uint64_t within = position % list.page_size;
            span = {list.pages[position / list.page_size] + within,
                    std::min(length_, list.page_size - within)};
        }
        offset_ += span.size();
        length_ -= span.size();
        return span;
    }

    // Fills the whole extent, in order.
    void place(ByteView bytes) {
        assert(bytes.size() == length_);
        while (!empty()) {
            const MutableBytes span = take_span();
            place_tail_last(span, bytes.first(span.size()));
            bytes = bytes.subspan(span.size());
        }
    }

private:
    // A card's accesses to memory take effect in order, and programs rely on that. On x86 this is no
    // instruction.
    static void order_accesses() {
#ifndef __SANITIZE_THREAD__  // ThreadSanitizer refuses a fence.
        std::atomic_thread_fence(std::memory_order_acq_rel);
#endif
    }

    // Programs spin on a message's last byte or word, and memcpy writes in any order.
    static void place_tail_last(MutableBytes to, ByteView from) {
        const std::uint64_t end = address_of(to.data()) + to.size();
        if (to.size() >= 8 && end % 8 == 0) return place_ending_with<std::uint64_t>(to, from);
        if (to.size() >= 4 && end % 4 == 0) return place_ending_with<std::uint32_t>(to, from);
        place_ending_with<std::uint8_t>(to, from);
    }

    template <typename Word>
    static void place_ending_with(MutableBytes to, ByteView from) {
        const std::size_t body = from.size() - sizeof(Word);
        Word tail{};
        std::memcpy(&tail, &from[body], sizeof tail);
        copy_between_cores(to, from.first(body));
        std::atomic_ref{*reinterpret_cast<Word*>(&to[body])}.store(tail, std::memory_order_release);
    }

    const Region* region_ = nullptr;
    std::uint64_t offset_ = 0;
    std::uint64_t length_ = 0;
};

}  // namespace weft
