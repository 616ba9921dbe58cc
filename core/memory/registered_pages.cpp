#include "core/memory/registered_pages.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <ctime>

namespace weft {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

void raise_to(std::atomic<std::uint64_t>& value, std::uint64_t least) {
    for (std::uint64_t seen = value; seen < least && !value.compare_exchange_weak(seen, least);) continue;
}

// There is one writer, so this needs no locked instruction.
void step_by(std::atomic<std::uint32_t>& counter, int step) {
    counter.store(counter.load(relaxed) + static_cast<std::uint32_t>(step), relaxed);
}

}  // namespace

// Calls `visit(index, part, is_whole)` for the entries of one node that `range` reaches, until one gives
// true.
template <typename Visit>
bool RegisteredPages::any_entry(int shift, PageRange range, Visit visit) {
    for (std::uint64_t at = range.first; at < range.end;) {
        const std::uint64_t end = std::min(range.end, ((at >> shift) + 1) << shift);
        if (visit((at >> shift) % fanout, PageRange{at, end}, (end - at) >> shift != 0)) return true;
        at = end;
    }
    return false;
}

// NOLINTBEGIN(misc-no-recursion): the tree has four levels.

void RegisteredPages::count(Node& node, int shift, PageRange range, int step) {
    step_by(node.ranges, step);
    any_entry(shift, range, [&](std::size_t index, PageRange part, bool is_whole) {
        if (is_whole) {
            step_by(node.counts[index], step);
        } else {
            count(*node.children[index], shift - bits, part, step);
        }
        return false;
    });
}

bool RegisteredPages::any_in(const Node& node, int shift, PageRange range) {
    // Most ranges lie within one entry at all levels but the last.
    const Node* lowest = &node;
    for (; shift != 0 && range.first >> shift == (range.end - 1) >> shift; shift -= bits) {
        const std::size_t index = (range.first >> shift) % fanout;
        if (lowest->counts[index].load(relaxed) != 0) return true;
        if ((lowest = lowest->children[index]) == nullptr) return false;
    }
    if (lowest->ranges.load(relaxed) == 0) return false;
    if (shift == 0) {
        const auto counts = std::span{lowest->counts}.subspan(range.first % fanout, range.end - range.first);
        return std::ranges::any_of(counts, [](const auto& count) { return count.load(relaxed) != 0; });
    }
    return any_entry(shift, range, [&](std::size_t index, PageRange part, bool /*is_whole*/) {
        if (lowest->counts[index].load(relaxed) != 0) return true;
        const Node* child = lowest->children[index];
        return child != nullptr && any_in(*child, shift - bits, part);
    });
}

void RegisteredPages::mark(Node& node, int shift, PageRange range, Effects effects, Time time,
                           bool is_registered) {
    any_entry(shift, range, [&](std::size_t index, PageRange part, bool is_whole) {
        const bool is_covered = is_registered || node.counts[index].load(relaxed) != 0;
        Node* child = shift != 0 ? node.children[index].load() : nullptr;
        if (child == nullptr && !is_covered) return false;
        if (child != nullptr && !is_whole) {
            mark(*child, shift - bits, part, effects, time, is_covered);
            return false;
        }
        // If there was no memory to split the entry, it is safe to forbid too much, but not to allow it.
        const Effects applied = is_whole ? effects : effects & restrictions;
        if ((applied & loses) != 0) raise_to(node.loss[index], 2 * time + 1);
        if ((applied & denies_read) != 0) raise_to(node.reading[index], 2 * time + 1);
        if ((applied & allows_read) != 0) raise_to(node.reading[index], 2 * time);
        if ((applied & denies_write) != 0) raise_to(node.writing[index], 2 * time + 1);
        if ((applied & allows_write) != 0) raise_to(node.writing[index], 2 * time);
        return false;
    });
}

bool RegisteredPages::is_forbidden(const Node& node, int shift, PageRange range, bool for_writing, Time since,
                                   Mark above) {
    const auto forbids = [&](Mark latest) { return latest % 2 != 0 && latest / 2 > since; };
    return any_entry(shift, range, [&](std::size_t index, PageRange part, bool /*is_whole*/) {
        if (forbids(node.loss[index])) return true;
        const Mark right = std::max(above, (for_writing ? node.writing : node.reading)[index].load());
        const Node* child = shift != 0 ? node.children[index].load() : nullptr;
        return child != nullptr ? is_forbidden(*child, shift - bits, part, for_writing, since, right)
                                : forbids(right);
    });
}

// NOLINTEND(misc-no-recursion)

// `avoided` is about to be unmapped or replaced, and may have a hole that the kernel offers.
RegisteredPages::Node* RegisteredPages::new_node(PageRange avoided) {
    for (Chunk* chunk = chunk_;;) {
        if (chunk != nullptr) {
            if (const std::size_t index = chunk->used++; index < chunk->nodes.size())
                return &chunk->nodes[index];
        }
        const int saved = errno;
        const long address = syscall(SYS_mmap, nullptr, sizeof(Chunk), long{PROT_READ | PROT_WRITE},
                                     long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE}, -1L, 0L);
        const bool is_usable = address != -1 && !avoided.overlaps(PageRange::around(address, sizeof(Chunk)));
        // Most of a node is never written, and should take no memory.
        if (is_usable) syscall(SYS_madvise, address, sizeof(Chunk), MADV_NOHUGEPAGE);
        if (is_usable && chunk_.compare_exchange_strong(chunk, pointer_from<Chunk>(address))) {
            chunk = pointer_from<Chunk>(address);
        } else if (address != -1) {
            syscall(SYS_munmap, address, sizeof(Chunk));
        }
        errno = saved;
        if (!is_usable) return nullptr;
    }
}

bool RegisteredPages::split_at(std::uint64_t page, PageRange avoided) {
    Node* node = &root_;
    for (int shift = top_shift; page % (std::uint64_t{1} << shift) != 0; shift -= bits) {
        std::atomic<Node*>& child = node->children[(page >> shift) % fanout];
        if (Node* none = nullptr; child == nullptr) child.compare_exchange_strong(none, new_node(avoided));
        if ((node = child) == nullptr) return false;
    }
    return true;
}

bool RegisteredPages::split_at_ends(PageRange range, PageRange avoided) {
    const bool has_first = split_at(range.first, avoided);
    return split_at(range.end, avoided) && has_first;
}

// The engine announces itself and then looks for changes. A change does the reverse, so one sees the other.
bool RegisteredPages::begin_access(MutableBytes span, bool for_writing, Time since, unsigned accessor) {
    Accessor& own = accessors_[accessor];
    if (const std::uint64_t phase = own.phase.load(relaxed); phase % 2 == 0) {
        own.thread.store(pthread_self(), relaxed);
        own.phase = phase + 1;
    }
    if (find_poison_ != nullptr && find_poison_(span.data(), span.size()) != nullptr) return false;
    if (clock_ == since) return true;
    // The order matters, because a change is entered in the tree before it stops being pending.
    const PageRange range = PageRange::around(address_of(span.data()), span.size());
    return !is_changing(range, for_writing, since) &&
           !is_forbidden(root_, top_shift, range, for_writing, since, 0);
}

bool RegisteredPages::is_changing(PageRange range, bool for_writing, Time since) const {
    const Effects forbidding = loses | (for_writing ? denies_write : denies_read);
    for (Changes rest = pending_in_use_; rest != 0; rest &= rest - 1) {
        const Pending& change = pending_[std::countr_zero(rest)];
        const Time time = change.time;
        if (time > since && (change.effects & forbidding) != 0 &&
            range.overlaps({change.first, change.end}) && change.time == time) {
            return true;
        }
    }
    return false;
}

// The time is taken now: once the call has been made, another thread may map and register the same addresses.
RegisteredPages::Changes RegisteredPages::begin_change(PageRange range, Effects effects) {
    if (!any_in(range)) return 0;
    split_at_ends(range, range);
    const Time time = ++clock_;
    Changes taken = 0;
    for (Changes in_use = pending_in_use_;;) {
        taken = ~in_use & (in_use + 1);
        if (pending_in_use_.compare_exchange_weak(in_use, in_use | taken)) break;
    }
    if (taken != 0) {
        Pending& change = pending_[std::countr_zero(taken)];
        change.first = range.first;
        change.end = range.end;
        change.effects = effects;
        change.time = time;
    } else {
        mark(root_, top_shift, range, effects, time, false);  // Calls seldom fail, so assume success.
    }
    if ((effects & restrictions) != 0) std::ranges::for_each(accessors_, await_accesses);
    return taken;
}

void RegisteredPages::end_changes(Changes changes, Effects happened) {
    for (Changes rest = changes; rest != 0; rest &= rest - 1) {
        Pending& change = pending_[std::countr_zero(rest)];
        mark(root_, top_shift, {change.first, change.end}, change.effects & happened, change.time, false);
        change.time = 0;
    }
    if (changes != 0) pending_in_use_ &= ~changes;
}

// An allocator may release pages under a lock that the engine is waiting for, so this gives up after some
// seconds. It counts its sleeps, because the clock would run on while the process is stopped.
void RegisteredPages::await_accesses(const Accessor& accessor) {
    constexpr int yields = 16;
    constexpr int sleeps = 40'000;
    constexpr timespec pause{.tv_nsec = 50'000};
    const std::uint64_t phase = accessor.phase;
    if (phase % 2 == 0 || pthread_equal(accessor.thread, pthread_self()) != 0) return;
    const int saved = errno;
    for (int turn = 0; turn < yields + sleeps && accessor.phase == phase; ++turn) {
        syscall(turn < yields ? SYS_sched_yield : SYS_nanosleep, &pause, nullptr);
    }
    errno = saved;
}

}  // namespace weft
