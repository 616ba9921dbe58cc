// Declarations shared by the shim's files that watch for changes to registered memory.
#pragma once

#include <sys/types.h>

#include "core/memory/registered_pages.hpp"

namespace weft::shim {

extern constinit RegisteredPages pages;

// What one call is about to do to registered pages. Unless it is confirmed, nothing has happened.
class Change {
public:
    Change() = default;
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change() { pages.end_changes(changes_, happened_); }

    void add(PageRange range, RegisteredPages::Effects effects = RegisteredPages::loses) {
        changes_ |= pages.begin_change(range, effects);
    }
    void confirm(RegisteredPages::Effects happened = RegisteredPages::all_effects) { happened_ = happened; }

private:
    RegisteredPages::Changes changes_ = 0;
    RegisteredPages::Effects happened_ = 0;
};

// Records that pages are about to go in a way that registration caches cannot see, and tells those too.
void lose_unseen(PageRange range);

// Finds out whose malloc the process uses. Returns false if it unmaps memory out of the shim's sight.
bool watch_allocator();
void free_kept_blocks();

}  // namespace weft::shim
