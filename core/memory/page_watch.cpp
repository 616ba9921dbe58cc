#include "core/memory/page_watch.hpp"

#include <utility>

#include "core/memory/registered_pages.hpp"

namespace weft {
namespace {

static_assert(PageWatch::max_accessors == RegisteredPages::max_accessors);

PageRange pages_of(MutableBytes range) { return PageRange::around(address_of(range.data()), range.size()); }

}  // namespace

bool PageWatch::add(MutableBytes range) {
    if (registered_pages == nullptr || range.empty()) return true;
    if (!registered_pages->make_room(pages_of(range))) return false;
    if (first_.empty()) {
        since_ = registered_pages->now();
        first_ = range;
    } else {
        others_.push_back(range);
    }
    registered_pages->add(pages_of(range));
    return true;
}

void PageWatch::clear() {
    if (first_.empty()) return;
    registered_pages->remove(pages_of(std::exchange(first_, {})));
    for (const MutableBytes range : others_) registered_pages->remove(pages_of(range));
    others_.clear();
}

void PageWatch::swap(PageWatch& other) noexcept {
    std::swap(first_, other.first_);
    std::swap(others_, other.others_);
    std::swap(since_, other.since_);
}

bool PageWatch::begin_access(MutableBytes span, bool for_writing) const {
    return first_.empty() || registered_pages->begin_access(span, for_writing, since_, own_accessor());
}

void PageWatch::end_accesses(unsigned accessor) {
    if (registered_pages != nullptr) registered_pages->end_accesses(accessor);
}

}  // namespace weft
