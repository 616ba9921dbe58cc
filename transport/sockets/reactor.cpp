#include "transport/sockets/reactor.hpp"

#include <sys/timerfd.h>

#include <algorithm>

#include "core/base/log.hpp"

namespace weft::transport::sockets {
namespace {

// docs/architecture.md gives the measurement behind these.
constexpr unsigned inputs_to_be_busy = 8;
constexpr unsigned direct_polls = 16;
constexpr unsigned quiet_polls_per_skip = 16;

constexpr std::size_t max_spare_backlogs = 16;
constexpr std::chrono::milliseconds pause_length{100};

Result<long> control(const sys::Descriptor& set, int operation, int fd, Events events, void* data = nullptr) {
    epoll_event event{.events = events, .data = {.ptr = data}};
    return sys::call(SYS_epoll_ctl, set.get(), operation, fd, &event);
}

Socket* socket_of(const epoll_event& event) { return static_cast<Socket*>(event.data.ptr); }

}  // namespace

Result<> Reactor::open(std::unique_ptr<BatchReader> reader) {
    reader_ = std::move(reader);
    const auto keep_in = [](sys::Descriptor& kept) {
        return [&](sys::Descriptor made) { kept = std::move(made); };
    };
    WEFT_TRY(sys::open_with(SYS_epoll_create1, EPOLL_CLOEXEC).map(keep_in(readiness_)));
    WEFT_TRY(sys::open_with(SYS_epoll_create1, EPOLL_CLOEXEC).map(keep_in(background_)));
    WEFT_TRY(sys::open_with(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC).map(keep_in(alarm_)));
    WEFT_TRY(control(background_, EPOLL_CTL_ADD, readiness_.get(), readable));
    // The alarm is edge-triggered, so that it never needs reading.
    WEFT_TRY(control(background_, EPOLL_CTL_ADD, alarm_.get(), readable | EPOLLET));
    return {};
}

void Reactor::insert(Socket& socket, std::list<std::unique_ptr<Socket>>& from) {
    if (socket.kind_ == Socket::Kind::ring && socket.descriptor_) rings_.push_back(&socket);
    sockets_.splice(sockets_.end(), from, socket.entry_);
    socket.reactor_ = this;
    socket.serial_ = ++last_serial_;
    update(socket);
}

void Reactor::remove(Socket& socket) {
    if (busy_ == &socket) busy_ = nullptr;
    if (socket.kind_ == Socket::Kind::ring) std::erase(rings_, &socket);
    watch(socket, 0);
    if (socket.deadline_) deadlines_.erase(*std::exchange(socket.deadline_, std::nullopt));
    for (epoll_event& event : ready_) {
        if (socket_of(event) == &socket) event.data.ptr = nullptr;
    }
}

void Reactor::adopt(Socket& socket) {
    Reactor& other = *socket.reactor_;
    const Instant deadline = socket.deadline_ ? (*socket.deadline_)->first : never;
    other.remove(socket);
    insert(socket, other.sockets_);
    if (deadline != never) set_deadline(socket, deadline - Clock::now());
}

void Reactor::absorb(Reactor& other) {
    while (!other.sockets_.empty()) adopt(*other.sockets_.front());
}

void Reactor::close(Socket& socket) {
    remove(socket);
    socket.descriptor_.close();
}

void Reactor::retire(Socket& socket) {
    if (std::exchange(socket.serial_, 0) == 0) return;
    close(socket);
    retired_.splice(retired_.end(), sockets_, socket.entry_);
}

// A socket that waits for nothing leaves the set, which would otherwise go on reporting its hang-up.
void Reactor::watch(Socket& socket, Events events) {
    if (events == socket.watched_ || !socket.descriptor_) return;
    const int operation = events == 0 ? EPOLL_CTL_DEL : socket.watched_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    if (const auto done = control(readiness_, operation, socket.fd(), events, &socket); !done) {
        return log::error("cannot watch a socket: {}; see the sysctl fs.epoll.max_user_watches",
                          log::describe(done.error()));
    }
    socket.watched_ = events;
}

// A sender pays for each set that watches its peer's socket, so the socket that pollers read is in none.
void Reactor::update(Socket& socket) {
    socket.prepare_to_wait(owner_);
    const bool is_read_directly = &socket == busy_ && owner_ == Owner::poller;
    watch(socket, socket.is_paused_ || is_read_directly ? 0 : socket.interest());
}

void Reactor::set_busy(Socket* socket) {
    if (Socket* before = std::exchange(busy_, socket)) update(*before);
    if (socket != nullptr) update(*socket);
}

void Reactor::note_input(Socket& socket, std::size_t bytes) {
    moved_ += bytes;
    quiet_polls_ = 0;
    inputs_in_a_row_ = std::exchange(last_input_, &socket) == &socket ? inputs_in_a_row_ + 1 : 1;
    if (busy_ == &socket) return;
    if (inputs_in_a_row_ >= inputs_to_be_busy || busy_ != nullptr)
        set_busy(inputs_in_a_row_ >= inputs_to_be_busy && socket.descriptor_ ? &socket : nullptr);
}

void Reactor::set_owner(Owner owner) {
    if ((std::exchange(owner_, owner) == Owner::background) != (owner == Owner::background))
        (void)control(background_, EPOLL_CTL_MOD, readiness_.get(),
                      owner == Owner::background ? readable : 0);
    if (busy_ != nullptr) update(*busy_);
    for (Socket* ring : rings_) update(*ring);
}

void Reactor::set_deadline(Socket& socket, Duration delay) {
    const auto entry = deadlines_.emplace(Clock::now() + delay, &socket);
    if (const auto before = std::exchange(socket.deadline_, entry)) deadlines_.erase(*before);
    wake_at(entry->first);
}

void Reactor::pause(Socket& socket) {
    set_deadline(socket, pause_length);
    socket.is_paused_ = true;
}

std::unique_ptr<Backlog> Reactor::take_backlog() {
    if (spare_backlogs_.empty()) return std::make_unique_for_overwrite<Backlog>();
    auto backlog = std::move(spare_backlogs_.back());
    spare_backlogs_.pop_back();
    return backlog;
}

void Reactor::give_back(std::unique_ptr<Backlog> backlog) {
    if (spare_backlogs_.size() < max_spare_backlogs) spare_backlogs_.push_back(std::move(backlog));
}

template <typename Service>
bool Reactor::serve(Socket& socket, Service service) {
    is_serving_ = true;
    bool progressed = true;
    try {
        progressed = service();
    } catch (const std::bad_alloc&) {
        // One connection request or datagram is lost, and the other sockets are still served.
    }
    is_serving_ = false;
    socket.reactor_->update(socket);
    return progressed;
}

bool Reactor::serve_busy_socket() {
    Socket* socket = busy_;
    return socket != nullptr && serve(*socket, [&] { return socket->service(socket->interest()); });
}

bool Reactor::serve_ready_sockets() {
    bool progressed = false;
    if (ready_.empty()) {
        const auto count =
            sys::call(SYS_epoll_pwait, readiness_.get(), events_.data(), events_.size(), 0, nullptr, 0);
        ready_ = std::span{events_}.first(static_cast<std::size_t>(count.value_or(0)));
        // Connection requests are read in the order in which they were made.
        std::ranges::sort(ready_, {}, [](const epoll_event& event) { return socket_of(event)->serial_; });
        if (reader_ && ready_.size() > 1) progressed = read_together();
    }
    for (moved_ = 0; !ready_.empty() && moved_ < slice_size;) {
        const epoll_event event = ready_.front();
        ready_ = ready_.subspan(1);
        Socket* socket = socket_of(event);
        if (socket == nullptr || event.events == 0) continue;
        // An error or a hang-up is found by trying either direction.
        const Events ready = (event.events & (EPOLLERR | EPOLLHUP)) != 0 ? readable | writable : event.events;
        progressed |= serve(*socket, [&] { return socket->service(ready & socket->interest()); });
        if (socket->kind_ == Socket::Kind::plain) quiet_polls_ = 0;
    }
    return progressed;
}

// The streams share the buffer, so that all their reads make one slice.
bool Reactor::read_together() {
    std::array<epoll_event*, BatchReader::max_reads> reading{};
    std::size_t count = 0;
    const std::size_t share = slice_size / ready_.size();
    const auto part = [&](std::size_t index) { return receive_buffer().subspan(index * share, share); };
    for (epoll_event& event : ready_) {
        if ((event.events & ~writable) != readable || !socket_of(event)->is_byte_stream()) continue;
        reader_->add(socket_of(event)->fd(), part(count));
        reading.at(count++) = &event;
    }
    const auto sizes = reader_->read();
    for (std::size_t i = 0; i < sizes.size(); ++i) {
        reading.at(i)->events &= ~readable;
        const auto bytes = sizes[i].map([&](std::size_t size) { return ByteView{part(i).first(size)}; });
        if (Socket* socket = socket_of(*reading.at(i)))
            serve(*socket, [&] { return socket->on_read(bytes); });
    }
    return !sizes.empty();
}

// The rings take turns at going first.
bool Reactor::serve_rings() {
    bool progressed = false;
    for (std::size_t left = rings_.size(); left != 0 && !rings_.empty() && moved_ < slice_size; --left) {
        if (++next_ring_ >= rings_.size()) next_ring_ = 0;
        Socket& ring = *rings_[next_ring_];
        if (ring.has_ring_work()) progressed |= serve(ring, [&] { return ring.service(0); });
    }
    return progressed;
}

// A system call takes as long as a message through a ring. So while there are rings, a poller asks the
// sockets less often the longer they have been quiet, and at least once in each lease.
bool Reactor::poll() {
    if (!retired_.empty()) retired_.clear();
    moved_ = 0;
    if (rings_.empty()) return serve_sockets();
    const bool progressed = serve_rings();
    ++quiet_polls_;
    if (owner_ == Owner::poller && std::min(polls_to_skip_, quiet_polls_ / quiet_polls_per_skip) != 0)
        return --polls_to_skip_, progressed;
    polls_to_skip_ = quiet_polls_ / quiet_polls_per_skip;
    if (polls_to_skip_ != 0) direct_polls_left_ = 0;
    return serve_sockets() || progressed;
}

bool Reactor::serve_sockets() {
    const bool progressed = serve_busy_socket();
    // After a large read the set is asked at once, so that a busy connection delays the others by one slice.
    if (busy_ == nullptr || direct_polls_left_ == 0 || moved_ > slice_size / direct_polls) {
        direct_polls_left_ = direct_polls;
        return serve_ready_sockets() || progressed;
    }
    --direct_polls_left_;
    return progressed || (owner_ == Owner::sleeper && serve_ready_sockets());
}

bool Reactor::dispatch() {
    polls_to_skip_ = direct_polls_left_ = 0;
    const bool progressed = poll();
    const Instant now = Clock::now();
    if (alarm_at_ <= now) alarm_at_ = never;
    while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
        Socket& socket = *deadlines_.extract(deadlines_.begin()).mapped();
        socket.deadline_.reset();
        if (!std::exchange(socket.is_paused_, false)) socket.on_deadline();
        update(socket);
    }
    if (!deadlines_.empty()) wake_at(deadlines_.begin()->first);
    return progressed;
}

void Reactor::wait() {
    std::array<epoll_event, 2> ignored{};
    (void)sys::call(SYS_epoll_pwait, background_.get(), ignored.data(), ignored.size(), -1, nullptr, 0);
}

void Reactor::wake_at(Instant deadline) {
    if (deadline < alarm_at_) set_alarm(deadline);
}

void Reactor::postpone_wake(Instant deadline) {
    polls_to_skip_ = 0;
    set_alarm(deadlines_.empty() ? deadline : std::min(deadline, deadlines_.begin()->first));
}

void Reactor::set_alarm(Instant deadline) {
    alarm_at_ = deadline;
    const itimerspec when{.it_value = sys::to_timespec(std::max(deadline.time_since_epoch(), Duration{1}))};
    (void)sys::call(SYS_timerfd_settime, alarm_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

void Reactor::count(NamedCounts& counts) const {
    counts.insert(counts.end(), {{"wire_bytes_sent", wire_bytes_}, {"memory_bytes_sent", memory_bytes_}});
}

std::uint64_t Reactor::undelivered() const {
    std::uint64_t sum = 0;
    for (const auto& socket : sockets_) sum += socket->undelivered();
    return sum;
}

void Reactor::abandon() {
    for (const auto& socket : sockets_) {
        socket->descriptor_.close();
        socket->on_abandoned();
    }
    for (sys::Descriptor* descriptor : {&readiness_, &alarm_, &background_}) descriptor->close();
    if (reader_) reader_->abandon();
}

}  // namespace weft::transport::sockets
