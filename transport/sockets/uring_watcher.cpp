#include "transport/sockets/uring_watcher.hpp"

#include <liburing.h>

#include <climits>

#include "transport/sockets/epoll_watcher.hpp"

namespace weft::transport::sockets {
namespace {

// A request's user data is a token above the events that it waits for.
constexpr unsigned token_shift = 3;
constexpr std::uint64_t cancellation = 0;
constexpr std::uint64_t ports_ready = readable;  // Token 0.

// Only the background thread touches the ring, because the kernel cancels a request when the thread that
// submitted it exits. Other threads leave it a list of changes.
//
// A ring keeps the sockets that it polls open, and is torn down a moment after its process has exited. A
// restarted server would find its port taken. So those sockets go in an epoll set, which holds no such
// reference, and the ring polls the set.
class UringWatcher final : public Watcher {
public:
    explicit UringWatcher(std::unique_ptr<EpollWatcher> ports) : ports_(std::move(ports)) {}
    ~UringWatcher() override {
        if (!descriptor_) return;
        descriptor_.release();
        io_uring_queue_exit(&ring_);
    }

    Result<> open() {
        // It starts disabled so that the thread that enables it, and not this one, becomes its issuer.
        constexpr unsigned flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                   IORING_SETUP_R_DISABLED | IORING_SETUP_SUBMIT_ALL;
        if (const int error = io_uring_queue_init(256, &ring_, flags); error < 0) {
            return failure(static_cast<std::errc>(-error));
        }
        descriptor_ = sys::sheltered(ring_.ring_fd);
        ring_.ring_fd = ring_.enter_ring_fd = descriptor_.get();
        // A sandbox may allow a ring and forbid its use. Made on no ring, these calls only give EBADF.
        for (const long number : {SYS_io_uring_enter, SYS_io_uring_register}) {
            const auto tried = sys::call(number, INT_MAX, 0, 0, 0, 0, 0);
            if (!tried && tried.error() != std::errc::bad_file_descriptor) return failure(tried.error());
        }
        io_uring_ring_dontfork(&ring_);
        watch_ports();
        return {};
    }

    void arm(Watch& watch, Events events) override {
        if (watch.holds_port) return ports_->arm(watch, events);
        watch.armed |= events;
        change({watch.fd, watch.token << token_shift | events});
    }

    void forget(Watch& watch) override {
        if (watch.holds_port) return ports_->forget(watch);
        // The descriptor's number is about to be reused.
        std::erase_if(changes_, [&](const Change& waiting) { return waiting.fd == watch.fd; });
        if (watch.armed == 0) return;
        for (const Events events : {readable, writable, readable | writable}) {
            if ((watch.armed & events) == events)
                change({Change::cancel, watch.token << token_shift | events});
        }
    }

    void wake() override { ports_->wake(); }

    void collect(std::vector<Report>& reports) override {
        asleep_ = false;
        io_uring_cqe* cqe = nullptr;
        while (io_uring_cq_ready(&ring_) != 0 && io_uring_peek_cqe(&ring_, &cqe) == 0) {
            const std::uint64_t data = cqe->user_data;
            const int result = cqe->res;
            io_uring_cqe_seen(&ring_, cqe);
            if (data == ports_ready) {
                ports_->wait(Instant{});
                ports_->collect(reports);
                watch_ports();
            } else if (data != cancellation) {
                reports.push_back({data >> token_shift, ready_from(result < 0 ? POLLERR : result),
                                   static_cast<Events>(data) & (readable | writable)});
            }
        }
    }

    void prepare_to_wait() override {
        if (!std::exchange(is_enabled_, true)) {  // liburing 2.3 does not export io_uring_enable_rings.
            (void)sys::call(SYS_io_uring_register, ring_.ring_fd, IORING_REGISTER_ENABLE_RINGS, nullptr, 0);
        }
        std::size_t taken = 0;
        for (; taken < changes_.size(); ++taken) {
            io_uring_sqe* sqe = io_uring_get_sqe(&ring_);
            if (sqe == nullptr) break;
            const Change& next = changes_[taken];
            if (next.fd == Change::cancel) {
                io_uring_prep_cancel64(sqe, next.data, 0);
                io_uring_sqe_set_data64(sqe, cancellation);
            } else {
                io_uring_prep_poll_add(sqe, next.fd, next.data & (readable | writable));
                io_uring_sqe_set_data64(sqe, next.data);
            }
        }
        changes_.erase(changes_.begin(), changes_.begin() + static_cast<std::ptrdiff_t>(taken));
        if (!changes_.empty()) wake();
        asleep_ = true;
    }

    void wait(Instant deadline) override {
        if (deadline == never) {
            io_uring_submit_and_wait(&ring_, 1);
            return;
        }
        const timespec left = time_until(deadline);
        __kernel_timespec timeout{.tv_sec = left.tv_sec, .tv_nsec = left.tv_nsec};
        io_uring_cqe* first = nullptr;
        io_uring_submit_and_wait_timeout(&ring_, &first, 1, &timeout, nullptr);
    }

    void abandon() override {
        descriptor_.close();
        ports_->abandon();
    }

private:
    struct Change {
        static constexpr int cancel = -1;

        int fd = cancel;
        std::uint64_t data = 0;
    };

    // It goes first: the set holds the bell, which must end the wait if the ring cannot take every change.
    void watch_ports() { changes_.insert(changes_.begin(), {ports_->descriptor(), ports_ready}); }

    void change(Change next) {
        changes_.push_back(next);
        if (asleep_) wake();
    }

    std::unique_ptr<EpollWatcher> ports_;
    io_uring ring_{};
    sys::Descriptor descriptor_;
    bool is_enabled_ = false;
    bool asleep_ = false;
    std::vector<Change> changes_;
};

}  // namespace

Result<std::unique_ptr<Watcher>> open_uring_watcher() {
    auto ports = EpollWatcher::open();
    if (!ports) return failure(ports.error());
    auto watcher = std::make_unique<UringWatcher>(std::move(*ports));
    WEFT_TRY(watcher->open());
    return watcher;
}

}  // namespace weft::transport::sockets
