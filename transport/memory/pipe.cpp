#include "transport/memory/pipe.hpp"

#include <poll.h>

#include <algorithm>

#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/unix_calls.hpp"

namespace weft::transport::memory {
namespace {

using sockets::readable;

constexpr std::size_t most_inlets = 4096;
constexpr std::chrono::seconds longest_wait_for_ring{10};
constexpr std::size_t ring_slice_size = std::size_t{128} * 1024;
constexpr std::size_t least_room_for_batch = std::size_t{176} * 1024;

std::atomic<unsigned> open_outlets;

// ThreadSanitizer sees only one process, and refuses a fence. Under it, a locked instruction stands in.
void order_across_processes() {
#ifdef __SANITIZE_THREAD__
    thread_local std::atomic<int> own;
    ++own;
#else
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Later rings are smaller, which bounds a process with many peers or many workers.
std::size_t next_ring_size(std::size_t readers_load) {
    const std::size_t load = std::max<std::size_t>(open_outlets, readers_load);
    if (load < 8) return RingMemory::largest;
    return open_outlets < 64 ? RingMemory::largest / 2 : RingMemory::smallest;
}

}  // namespace

void PipeEnd::set_sleeping(std::atomic<std::uint32_t>& own_flag, bool sleeps) {
    if ((own_flag.load(std::memory_order_relaxed) != 0) != sleeps) own_flag = sleeps ? 1 : 0;
    if (sleeps) order_across_processes();
    is_due_ = sleeps && has_ring_work();
}

void PipeEnd::wake(std::atomic<std::uint32_t>& peers_flag) const {
    order_across_processes();
    if (peers_flag.load(std::memory_order_relaxed) != 0 && peers_flag.exchange(0) != 0)
        (void)sys::call(SYS_sendto, fd(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
}

// Wake-ups must not pile up, or their sender's socket would stop being writable.
bool PipeEnd::take_wakeups() const {
    std::byte ignored{};
    iovec body{&ignored, 1};
    std::array<mmsghdr, 8> messages{};
    for (mmsghdr& message : messages) message.msg_hdr = {.msg_iov = &body, .msg_iovlen = 1};
    const auto count = sys::call(SYS_recvmmsg, fd(), messages.data(), messages.size(), MSG_DONTWAIT, nullptr);
    return count ? messages.at(*count - 1).msg_len != 0 : sockets::would_block(count.error());
}

std::shared_ptr<Outlet> Outlet::open(Reactor& reactor, std::string_view inbox, std::size_t least_size,
                                     std::size_t readers_load) {
    auto socket = sockets::open_unix_socket();
    if (!socket || !sockets::connect_to_our_user(socket->get(), inbox)) return nullptr;
    const auto file = RingMemory::make_file(std::max(next_ring_size(readers_load), least_size));
    auto memory = file.and_then(RingMemory::map);
    if (!memory || !sockets::send_descriptor(socket->get(), file->get())) return nullptr;
    auto& outlet = reactor.add<Outlet>(std::move(*socket), std::move(*memory));
    outlet.self_ = {&outlet, [](Outlet* unused) { unused->reactor().retire(*unused); }};
    return outlet.self_;
}

Outlet::Outlet(Reactor& reactor, sys::Descriptor socket, RingMemory memory)
    : PipeEnd(reactor, std::move(socket)), ring_(memory.bytes()) {
    const std::size_t half = memory.bytes().size() / 2;
    room_for_batch_ =
        memory.bytes().size() > least_room_for_batch ? std::max(half, least_room_for_batch) : half;
    memory_ = std::move(memory);
    ++open_outlets;
}

bool Outlet::was_mapped_by_reader() const {
    return ring_ ? ring_->control().is_mapped_by_reader != 0 : was_mapped_;
}

bool Outlet::has_lost_reader() const {
    pollfd watched{.fd = fd()};
    timespec no_wait{};
    return !ring_ || sys::call(SYS_ppoll, &watched, 1, &no_wait, nullptr, 0) == 1;
}

bool Outlet::admits(Waiter& waiter) {
    if ((waiters_.empty() || (served_ == &waiter && !waiter.is_waiting)) && has_room_for_batch()) return true;
    await_room(waiter);
    return false;
}

void Outlet::await_room(Waiter& waiter) {
    if (!ring_ || waiter.is_waiting) return;
    waiters_.push_back(&waiter);
    waiter.is_waiting = true;
    reactor().update(*this);
}

void Outlet::forget(Waiter& waiter) {
    if (waiter.is_waiting && std::erase(waiters_, &waiter) != 0) waiter.is_waiting = false;
}

void Outlet::wake_reader() {
    if (ring_) wake(ring_->control().reader_sleeps);
}

void Outlet::prepare_to_wait(Owner owner) {
    if (ring_) set_sleeping(ring_->control().writer_sleeps, owner != Owner::poller && !waiters_.empty());
}

bool Outlet::serve_waiters() {
    const bool had_work = has_ring_work();
    for (std::size_t left = waiters_.size(); left != 0 && !waiters_.empty(); --left) {
        if (ring_ && !has_room_for_batch()) break;
        Waiter& waiter = *waiters_.front();
        waiters_.pop_front();
        waiter.is_waiting = false;
        served_ = &waiter;
        waiter.on_room();
        served_ = nullptr;
    }
    return had_work;
}

bool Outlet::service(Events ready) {
    if ((ready & readable) == 0 || take_wakeups()) return serve_waiters();
    unmap();
    serve_waiters();
    close();
    return true;
}

void Outlet::unmap() {
    if (ring_) --open_outlets;
    was_mapped_ = was_mapped_by_reader();
    ring_.reset();
    memory_ = {};
}

void Outlet::close() {
    unmap();
    reactor().close(*this);
    self_.reset();
}

class Inbox::Inlet final : public PipeEnd {
public:
    Inlet(Reactor& reactor, sys::Descriptor socket, Inbox& inbox)
        : PipeEnd(reactor, std::move(socket)), inbox_(inbox), recipient_(inbox.make_recipient_()) {}

    [[nodiscard]] bool has_ring_work() override { return ring_ && ring_->has_record(); }
    // A pipe whose ring has yet to be taken from the socket may have records too.
    [[nodiscard]] bool has_unread() { return !ring_ || ring_->has_record(); }

    bool deliver(std::size_t limit) {
        if (!has_ring_work()) return false;
        const std::uint64_t start = ring_->position();
        try {
            while (fd() >= 0 && ring_->position() - start < limit) {
                const auto record = ring_->read();
                if (!record) break;
                recipient_->on_record(record->tag, record->bytes);
            }
            recipient_->on_burst_end();
        } catch (const std::bad_alloc&) {
            // One packet is lost, and the writer must still get its room.
        }
        reactor().note_memory_input(ring_->position() - start);
        ring_->release();
        wake(ring_->control().writer_sleeps);
        if (ring_->is_corrupt()) close();
        return true;
    }

    // The ring stays mapped until this is freed, because a record may be in use.
    void close() {
        if (fd() >= 0) std::erase(inbox_.inlets_, this);
        reactor().retire(*this);
    }

private:
    void prepare_to_wait(Owner owner) override {
        if (ring_) set_sleeping(ring_->control().reader_sleeps, owner != Owner::poller);
    }

    Result<> take_ring() {
        auto memory = sockets::receive_descriptor(fd()).and_then(RingMemory::map);
        if (!memory) return failure(memory.error());
        memory_ = std::move(*memory);
        ring_.emplace(memory_.bytes()).control().is_mapped_by_reader = 1;
        return {};
    }

    bool service(Events ready) override {
        if (!ring_) {
            if (const auto taken = take_ring(); !taken && !sockets::would_block(taken.error())) close();
            return deliver(ring_slice_size);
        }
        if ((ready & readable) == 0 || take_wakeups()) return deliver(ring_slice_size);
        deliver(RingMemory::largest);
        close();
        recipient_->on_sender_gone();
        return true;
    }

    void on_deadline() override {
        if (!ring_) service(readable);
        if (!ring_) close();
    }

    void on_abandoned() override {
        ring_.reset();
        memory_ = {};
    }

    Inbox& inbox_;
    std::unique_ptr<Recipient> recipient_;
    std::optional<RingReader> ring_;
};

Result<Handle<Inbox>> Inbox::open(Reactor& reactor, std::string_view name, MakeRecipient make_recipient) {
    return sockets::listen_at(name).map([&](sys::Descriptor socket) {
        return Handle<Inbox>{&reactor.add<Inbox>(std::move(socket), std::move(make_recipient))};
    });
}

bool Inbox::service(Events /*ready*/) {
    auto socket = sockets::accept_our_user(fd());
    if (!socket && socket.error() != std::errc::permission_denied && !sockets::would_block(socket.error()))
        reactor().pause(*this);
    if (!socket || inlets_.size() == most_inlets) return false;
    inlets_.reserve(inlets_.size() + 1);
    inlets_.push_back(&reactor().add<Inlet>(std::move(*socket), *this));
    reactor().set_deadline(*inlets_.back(), longest_wait_for_ring);
    return true;
}

bool Inbox::has_unread() const { return std::ranges::any_of(inlets_, &Inlet::has_unread); }

void Inbox::catch_up() {
    for (std::size_t i = inlets_.size(); i-- != 0;) {
        if (i < inlets_.size()) inlets_[i]->deliver(RingMemory::largest);
    }
}

void Inbox::release() {
    while (!inlets_.empty() && fd() >= 0) inlets_.back()->close();
    reactor().retire(*this);
}

}  // namespace weft::transport::memory
