// A ring buffer for TCP's data, in which a byte is addressed by its distance from the moving start.
#pragma once

#include <memory>

#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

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
    using Bytes = std::byte[];  // A vector would touch them all.

    [[nodiscard]] std::size_t wrap(std::size_t index) const {
        return index < capacity_ ? index : index - capacity_;
    }
    [[nodiscard]] MutableBytes storage() const { return {bytes_.get(), capacity_}; }

    std::size_t capacity_;
    std::unique_ptr<Bytes> bytes_;
    std::size_t head_ = 0;
};

}  // namespace weft::tcpip
