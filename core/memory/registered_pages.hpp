// Which pages of the process are registered, and what the program has done to them since.
//
// The engine counts registrations here and asks before each access. The shim reports changes, from any
// thread, from signal handlers and from inside allocators. So this takes no lock, never calls malloc and
// needs only libc. It is a radix tree like the processor's page tables, in which a range takes the largest
// entries that it covers. A change leaves its time in them, and so concerns only the regions that are older.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "core/base/bytes.hpp"

namespace weft {

// A range of pages of 4 KiB, which divides every page size. Linux maps nothing above 2^48 unless asked to.
struct PageRange {
    static constexpr unsigned shift = 12;
    static constexpr std::uint64_t address_limit = std::uint64_t{1} << 48;

    std::uint64_t first = 0;
    std::uint64_t end = 0;

    // Returns every page that holds one of the bytes.
    static PageRange around(std::uint64_t address, std::uint64_t length) {
        if (length == 0 || address >= address_limit) return {};
        const std::uint64_t last = address + std::min(length, address_limit - address) - 1;
        return {address >> shift, (last >> shift) + 1};
    }

    [[nodiscard]] bool empty() const { return first >= end; }
    [[nodiscard]] bool overlaps(PageRange other) const { return first < other.end && other.first < end; }
};

class RegisteredPages {
public:
    using Time = std::uint64_t;
    static constexpr unsigned max_accessors = 17;

    // A set of these says what a change does. Rights can be given back, but lost pages stay lost.
    using Effects = unsigned;
    static constexpr Effects loses = 1;
    static constexpr Effects denies_read = 2;
    static constexpr Effects denies_write = 4;
    static constexpr Effects allows_read = 8;
    static constexpr Effects allows_write = 16;
    static constexpr Effects restrictions = loses | denies_read | denies_write;
    static constexpr Effects all_effects = restrictions | allows_read | allows_write;

    // A set of changes that have begun.
    using Changes = std::uint64_t;

    // The engine calls these under its lock. `add` needs `make_room` to have succeeded.
    [[nodiscard]] bool make_room(PageRange range) { return split_at_ends(range, {}); }
    void add(PageRange range) { count(root_, top_shift, range, 1); }
    void remove(PageRange range) { count(root_, top_shift, range, -1); }
    [[nodiscard]] Time now() const { return clock_; }
    [[nodiscard]] bool begin_access(MutableBytes span, bool for_writing, Time since, unsigned accessor = 0);
    void end_accesses(unsigned accessor = 0) {
        std::atomic<std::uint64_t>& access_phase = accessors_[accessor].phase;
        const std::uint64_t phase = access_phase.load(std::memory_order_relaxed);
        if (phase % 2 != 0) access_phase.store(phase + 1, std::memory_order_release);
    }

    // Any thread may call these.
    [[nodiscard]] bool empty() const { return root_.ranges.load(std::memory_order_relaxed) == 0; }
    [[nodiscard]] bool any_in(PageRange range) const {
        return !range.empty() && any_in(root_, top_shift, range);
    }
    // This takes a range of at least one byte. Every `free` asks, so the case of one page is inline.
    [[nodiscard]] bool any_at(std::uint64_t address, std::uint64_t length) const {
        if ((address ^ (address + length - 1)) >> PageRange::shift != 0) {
            return any_in(PageRange::around(address, length));
        }
        const Node* node = &root_;
#pragma GCC unroll 4
        for (int shift = top_shift; shift >= 0; shift -= bits) {
            const std::size_t index = (address >> (PageRange::shift + shift)) % fanout;
            if (node->counts[index].load(std::memory_order_relaxed) != 0) return true;
            if (shift == 0 || (node = node->children[index].load(std::memory_order_acquire)) == nullptr)
                break;
        }
        return false;
    }

    // Call this before the system call that changes the pages. Once it returns, no access that the change
    // forbids is under way, and none is granted.
    [[nodiscard]] Changes begin_change(PageRange range, Effects effects);
    // Call this after that system call. Only the effects in `happened` are recorded.
    void end_changes(Changes changes, Effects happened);

    // AddressSanitizer's test for freed bytes. Its memcpy would end the process on meeting one.
    using FindPoison = void* (*)(void* start, std::size_t length);
    void avoid_poison(FindPoison find) { find_poison_ = find; }

private:
    static constexpr int bits = 9;
    static constexpr int top_shift = 3 * bits;
    static constexpr std::size_t fanout = std::size_t{1} << bits;

    template <typename T>
    using Entries = std::array<std::atomic<T>, fanout>;

    // A mark is twice the time of a change, plus 1 if it forbids. The latest between root and page holds.
    using Mark = std::uint64_t;

    // A node is never freed, so no reader needs a lock.
    struct Node {
        std::atomic<std::uint32_t> ranges;  // This many ranges reach into this node.
        Entries<std::uint32_t> counts;  // These count the ranges that cover an entry but not the whole node.
        Entries<Node*> children;
        Entries<Mark> loss;
        Entries<Mark> reading;
        Entries<Mark> writing;
    };

    struct Chunk {
        std::atomic<std::size_t> used;
        std::array<Node, 200> nodes;
    };

    struct Pending {
        std::atomic<Time> time;  // It is 0 while the other fields are not valid.
        std::atomic<std::uint64_t> first;
        std::atomic<std::uint64_t> end;
        std::atomic<Effects> effects;
    };

    // Each of the engine's workers announces its accesses in one of these.
    struct alignas(64) Accessor {
        std::atomic<std::uint64_t> phase;  // It is odd while the worker may touch memory.
        std::atomic<pthread_t> thread;
    };

    template <typename Visit>
    static bool any_entry(int shift, PageRange range, Visit visit);
    static void count(Node& node, int shift, PageRange range, int step);
    static bool any_in(const Node& node, int shift, PageRange range);
    static void mark(Node& node, int shift, PageRange range, Effects effects, Time time, bool is_registered);
    static bool is_forbidden(const Node& node, int shift, PageRange range, bool for_writing, Time since,
                             Mark above);

    Node* new_node(PageRange avoided);
    bool split_at(std::uint64_t page, PageRange avoided);
    bool split_at_ends(PageRange range, PageRange avoided);
    [[nodiscard]] bool is_changing(PageRange range, bool for_writing, Time since) const;
    static void await_accesses(const Accessor& accessor);

    Node root_{};
    std::atomic<Chunk*> chunk_{};
    FindPoison find_poison_ = nullptr;
    std::atomic<Time> clock_{};
    std::atomic<Changes> pending_in_use_{};
    std::array<Pending, 64> pending_{};
    std::array<Accessor, max_accessors> accessors_{};
};

// This points to the shim's instance. Only the provider sets it, and without it nothing is watched.
inline RegisteredPages* registered_pages = nullptr;

}  // namespace weft
