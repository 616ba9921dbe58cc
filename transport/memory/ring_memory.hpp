// The memory of one ring: a sealed memfd, which has no name to leave behind and cannot shrink under a reader.
#pragma once

#include "core/base/bytes.hpp"
#include "core/base/system.hpp"

namespace weft::transport::memory {

class RingMemory {
public:
    static constexpr std::size_t smallest = std::size_t{64} * 1024;
    static constexpr std::size_t largest = std::size_t{512} * 1024;

    static Result<sys::Descriptor> make_file(std::size_t size);
    // The file may come from anyone, so this refuses one that could raise SIGBUS.
    static Result<RingMemory> map(const sys::Descriptor& file);

    RingMemory() = default;
    RingMemory(RingMemory&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    RingMemory& operator=(RingMemory&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~RingMemory();

    [[nodiscard]] MutableBytes bytes() const { return bytes_; }

private:
    MutableBytes bytes_;
};

}  // namespace weft::transport::memory
