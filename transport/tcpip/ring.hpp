// Queues of fixed capacity. Each starts over when it empties, so that light use touches few pages.
#pragma once

#include <bit>
#include <memory>

#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

template <typename T>
class Ring {
public:
    explicit Ring(std::size_t capacity)
        : mask_(std::bit_ceil(capacity) - 1), slots_(std::make_unique_for_overwrite<Slots>(mask_ + 1)) {}

    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] std::size_t room() const { return mask_ + 1 - size_; }
    T& operator[](std::size_t index) { return slots_[(head_ + index) & mask_]; }
    const T& operator[](std::size_t index) const { return slots_[(head_ + index) & mask_]; }

    // The new slot holds whatever it held last.
    T& push() {
        assert(room() != 0);
        return (*this)[size_++];
    }
    void pop() { head_ = --size_ == 0 ? 0 : head_ + 1; }

private:
    using Slots = T[];  // NOLINT(*-avoid-c-arrays): a vector would touch them all.

    std::size_t mask_;
    std::unique_ptr<Slots> slots_;
    std::size_t head_ = 0;
    std::size_t size_ = 0;
};

// Bytes addressed by their distance from a moving start.
class ByteRing {
public:
    explicit ByteRing(std::size_t capacity)
        : capacity_(capacity), bytes_(std::make_unique_for_overwrite<Bytes>(capacity)) {}

    [[nodiscard]] std::size_t capacity() const { return capacity_; }

    void write(std::size_t offset, ByteView bytes) {
        assert(offset + bytes.size() <= capacity_);
        const std::size_t start = wrap(head_ + offset);
        const std::size_t first = std::min(bytes.size(), capacity_ - start);
        copy_bytes(storage().subspan(start), bytes.first(first));
        copy_bytes(storage(), bytes.subspan(first));
    }

    [[nodiscard]] Payload read(std::size_t offset, std::size_t size) const {
        assert(offset + size <= capacity_);
        const std::size_t start = wrap(head_ + offset);
        const std::size_t first = std::min(size, capacity_ - start);
        return {storage().subspan(start, first), storage().first(size - first)};
    }

    void advance(std::size_t size) { head_ = wrap(head_ + size); }
    void start_over() { head_ = 0; }

private:
    using Bytes = std::byte[];  // NOLINT(*-avoid-c-arrays): a vector would touch them all.

    [[nodiscard]] std::size_t wrap(std::size_t index) const {
        return index < capacity_ ? index : index - capacity_;
    }
    [[nodiscard]] MutableBytes storage() const { return {bytes_.get(), capacity_}; }

    std::size_t capacity_;
    std::unique_ptr<Bytes> bytes_;
    std::size_t head_ = 0;
};

}  // namespace weft::tcpip
