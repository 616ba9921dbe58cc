// A map that knows which of its entries has gone unused for longest.
#pragma once

#include <cstdint>
#include <list>
#include <map>

namespace weft::decode {

// The map is ordered, so that no choice of keys makes it slow.
template <typename Key, typename Value>
class Recent {
public:
    using Entry = std::pair<Key, Value>;

    Recent() = default;
    // A new entry pushes the longest unused one out, once there are `capacity` of them.
    explicit Recent(std::size_t capacity) : capacity_(capacity) {}

    // Finding an entry counts as a use.
    Value* find(const Key& key) {
        const auto found = index_.find(key);
        if (found == index_.end()) return nullptr;
        entries_.splice(entries_.end(), entries_, found->second);
        return &found->second->second;
    }

    Value& put(const Key& key, Value value) {
        erase(key);
        if (size() == capacity_) take_oldest();
        return index_.emplace(key, entries_.emplace(entries_.end(), key, std::move(value)))
            .first->second->second;
    }

    void erase(const Key& key) {
        if (const auto node = index_.extract(key)) entries_.erase(node.mapped());
    }

    Entry take_oldest() {
        Entry entry = std::move(entries_.front());
        erase(entry.first);
        return entry;
    }

    // Returns the first value for which `test` holds, among at most `limit` entries from `first` to `last`.
    template <typename Test>
    Value* find_between(const Key& first, const Key& last, std::size_t limit, Test test) {
        for (auto at = index_.lower_bound(first); at != index_.end() && at->first <= last && limit-- != 0;
             ++at) {
            if (test(at->second->second)) return &at->second->second;
        }
        return nullptr;
    }

    [[nodiscard]] std::size_t size() const { return index_.size(); }

private:
    std::size_t capacity_ = SIZE_MAX;
    std::list<Entry> entries_;
    std::map<Key, typename std::list<Entry>::iterator> index_;
};

}  // namespace weft::decode
