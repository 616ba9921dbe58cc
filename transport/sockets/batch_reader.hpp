// Reads many ready sockets with one system call, through io_uring.
#pragma once

#include <array>
#include <memory>

#include "core/base/bytes.hpp"
#include "core/base/interface.hpp"
#include "core/base/system.hpp"

struct io_uring;

namespace weft::transport::sockets {

// No read waits, so the ring holds no request between calls, and any thread may use it under the lock.
class BatchReader : NonMovable {
public:
    static constexpr std::size_t max_reads = 32;

    static Result<std::unique_ptr<BatchReader>> open();
    BatchReader();
    ~BatchReader();

    void add(int fd, MutableBytes buffer);
    // Returns the outcomes in the order of adding. The sockets that it leaves out have not been read.
    std::span<const Result<std::size_t>> read();
    void abandon() { descriptor_.close(); }

private:
    std::unique_ptr<io_uring> ring_;
    sys::Descriptor descriptor_;
    std::array<std::pair<int, MutableBytes>, max_reads> requests_;
    std::size_t count_ = 0;
    std::array<Result<std::size_t>, max_reads> sizes_;
};

}  // namespace weft::transport::sockets
