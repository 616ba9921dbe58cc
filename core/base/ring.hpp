// A first-in, first-out queue of fixed capacity. Memory is touched only as it is used.
#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

namespace weft {

template <typename T>
class Ring {
public:
    explicit Ring(std::size_t capacity = 0)
        : slots_(std::make_unique_for_overwrite<Slots>(capacity)), capacity_(capacity) {}

    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] std::size_t capacity() const { return capacity_; }
    [[nodiscard]] std::size_t room() const { return capacity_ - size_; }
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] bool full() const { return size_ == capacity_; }

    T& operator[](std::size_t position) { return slots_[slot_of(position)]; }
    const T& operator[](std::size_t position) const { return slots_[slot_of(position)]; }
    T& front() { return (*this)[0]; }
    [[nodiscard]] const T& front() const { return (*this)[0]; }

    // The new slot holds whatever it held last.
    T& push() {
        assert(!full());
        return slots_[slot_of(size_++)];
    }
    void push(const T& value) { push() = value; }

    void drop_front() {
        assert(!empty());
        // Starting over keeps a queue that is seldom deep within a few cache lines.
        head_ = --size_ == 0 ? 0 : slot_of(1);
    }

    T pop() {
        T value = std::move(front());
        drop_front();
        return value;
    }

    void clear() { head_ = size_ = 0; }

    void resize(std::size_t capacity) {
        assert(capacity >= size_);
        Ring resized{capacity};
        while (!empty()) resized.push(pop());
        *this = std::move(resized);
    }

    template <typename Predicate>
    void erase_if(Predicate unwanted) {
        std::size_t kept = 0;
        for (std::size_t i = 0; i < size_; ++i) {
            if (!unwanted((*this)[i])) (*this)[kept++] = (*this)[i];
        }
        size_ = kept;
    }

private:
    using Slots = T[];  // A vector would touch every page.

    [[nodiscard]] std::size_t slot_of(std::size_t position) const {
        const std::size_t slot = head_ + position;
        return slot < capacity_ ? slot : slot - capacity_;
    }

    std::unique_ptr<Slots> slots_;
    std::size_t capacity_;
    std::size_t head_ = 0;
    std::size_t size_ = 0;
};

}  // namespace weft
