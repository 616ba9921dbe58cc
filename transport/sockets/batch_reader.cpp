#include "transport/sockets/batch_reader.hpp"

#include <liburing.h>

#include <climits>

namespace weft::transport::sockets {

BatchReader::BatchReader() : ring_(std::make_unique<io_uring>()) {}

BatchReader::~BatchReader() {
    if (descriptor_.release() >= 0) io_uring_queue_exit(ring_.get());
}

Result<std::unique_ptr<BatchReader>> BatchReader::open() {
    auto reader = std::make_unique<BatchReader>();
    io_uring& ring = *reader->ring_;
    if (const int error = io_uring_queue_init(max_reads, &ring, IORING_SETUP_SUBMIT_ALL); error < 0)
        return failure(static_cast<std::errc>(-error));
    reader->descriptor_ = sys::renumbered(ring.ring_fd);
    ring.ring_fd = ring.enter_ring_fd = reader->descriptor_.get();
    // A sandbox may allow a ring and forbid its use. Made on no ring, the call only gives EBADF.
    const auto tried = sys::call(__NR_io_uring_enter, INT_MAX, 0, 0, 0, 0, 0);
    if (!tried && tried.error() != std::errc::bad_file_descriptor) return failure(tried.error());
    io_uring_ring_dontfork(&ring);
    return reader;
}

void BatchReader::add(int fd, MutableBytes buffer) { requests_.at(count_++) = {fd, buffer}; }

std::span<const Result<std::size_t>> BatchReader::read() {
    const std::size_t count = std::exchange(count_, 0);
    // The kernel takes no request if it is out of memory. Those stay in the ring, so it is not used again.
    if (count == 0 || io_uring_sq_ready(ring_.get()) != 0) return {};
    for (std::size_t i = 0; i < count; ++i) {
        const auto [fd, buffer] = requests_.at(i);
        io_uring_sqe* request = io_uring_get_sqe(ring_.get());
        io_uring_prep_recv(request, fd, buffer.data(), buffer.size(), MSG_DONTWAIT);
        io_uring_sqe_set_data64(request, i);
    }
    const auto submitted = static_cast<std::size_t>(std::max(io_uring_submit(ring_.get()), 0));
    for (std::size_t reaped = 0; reaped < submitted;) {
        io_uring_cqe* outcome = nullptr;
        if (io_uring_wait_cqe(ring_.get(), &outcome) != 0) continue;
        Result<std::size_t>& size = sizes_.at(outcome->user_data) = outcome->res;
        if (outcome->res < 0) size = failure(static_cast<std::errc>(-outcome->res));
        io_uring_cqe_seen(ring_.get(), outcome);
        ++reaped;
    }
    return std::span{sizes_}.first(submitted);
}

}  // namespace weft::transport::sockets
