#include "transport/sockets/reactor.hpp"

#include <algorithm>

namespace weft::transport::sockets {
namespace {

// In ticks: how far a hot socket must lag the latest activity to be dropped, or to give way to another.
constexpr std::uint64_t stale_after = 1024;
constexpr std::uint64_t replaceable_after = 64;
constexpr std::size_t max_spare_backlogs = 16;
constexpr std::chrono::milliseconds pause_length{100};

}  // namespace

void Reactor::adopt(std::unique_ptr<Socket> socket) {
    if (!serving_) retired_.clear();
    socket->watch_.token = ++last_token_;
    update(*sockets_.emplace(last_token_, std::move(socket)).first->second);
}

void Reactor::retire(Socket& socket) {
    if (socket.descriptor_) watcher_->forget(socket.watch_);
    socket.descriptor_.close();
    std::ranges::replace(hot_, &socket, nullptr);
    if (auto node = sockets_.extract(socket.watch_.token)) retired_.push_back(std::move(node.mapped()));
}

void Reactor::update(Socket& socket) {
    if (!socket.descriptor_ || socket.paused_ || (polled_ && socket.hot_)) return;
    const Events missing = socket.interest() & ~socket.watch_.armed & ~(socket.lent_ ? readable : 0);
    if (missing != 0) watcher_->arm(socket.watch_, missing);
}

void Reactor::touch(Socket& socket) {
    socket.last_active_ = last_touch_ = ++tick_;
    if (socket.hot_ || !socket.descriptor_) return;
    Socket*& slot = *std::ranges::min_element(
        hot_, {}, [](const Socket* other) { return other == nullptr ? 0 : other->last_active_; });
    if (slot != nullptr) {
        if (tick_ - slot->last_active_ < replaceable_after) return;
        cool(slot);
    }
    slot = &socket;
    socket.hot_ = true;
}

void Reactor::cool(Socket*& slot) {
    Socket& socket = *std::exchange(slot, nullptr);
    socket.hot_ = socket.lent_ = false;
    update(socket);
}

void Reactor::set_deadline(Socket& socket, Duration delay) {
    const auto entry = deadlines_.emplace(Clock::now() + delay, socket.watch_.token);
    if (entry == deadlines_.begin() && entry->first < waits_until_.load()) wake();
}

void Reactor::pause(Socket& socket) {
    socket.paused_ = true;
    set_deadline(socket, pause_length);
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

bool Reactor::serve(Socket& socket, Events ready) {
    serving_ = true;
    bool progressed = true;
    try {
        progressed = socket.service(ready & socket.interest());
    } catch (const std::bad_alloc&) {
        // One caller or datagram is lost. This socket, and those reported after it, must still be armed
        // again.
    }
    serving_ = false;
    update(socket);
    return progressed;
}

void Reactor::revisit(std::uint64_t token) {
    const auto entry = sockets_.find(token);
    if (entry != sockets_.end() && !entry->second->is_in_use()) serve(*entry->second, 0);
}

void Reactor::dispatch() {
    waits_until_ = never;
    reports_.clear();
    watcher_->collect(reports_);
    // Oldest socket first, so that connection requests are read in the order in which they were made.
    std::ranges::sort(reports_, {}, &Report::token);
    for (const Report& report : reports_) {
        const auto entry = sockets_.find(report.token);
        if (entry == sockets_.end()) continue;
        entry->second->watch_.armed &= ~report.disarmed;
        serve(*entry->second, report.ready);
    }
    run_deadlines();
    retired_.clear();
    watcher_->prepare_to_wait();
}

void Reactor::run_deadlines() {
    const Instant now = deadlines_.empty() ? Instant{} : Clock::now();
    while (!deadlines_.empty()) {
        const auto [deadline, token] = *deadlines_.begin();
        const auto entry = sockets_.find(token);
        if (entry != sockets_.end() && deadline > now) break;
        deadlines_.erase(deadlines_.begin());
        if (entry == sockets_.end()) continue;
        Socket& socket = *entry->second;
        if (!std::exchange(socket.paused_, false)) socket.on_deadline();
        update(socket);
    }
    first_deadline_ = deadlines_.empty() ? never : deadlines_.begin()->first;
}

void Reactor::wait(Instant deadline) {
    waits_until_ = deadline = std::min(deadline, first_deadline_);
    watcher_->wait(deadline);
}

void Reactor::wake() {
    if (!abandoned_) watcher_->wake();
}

bool Reactor::poll() {
    ++tick_;
    bool progressed = false;
    for (Socket*& slot : hot_) {
        if (slot == nullptr) continue;
        if (last_touch_ - slot->last_active_ > stale_after) {
            cool(slot);
        } else if (!slot->is_in_use()) {
            progressed |= serve(*slot, readable | writable);
        }
    }
    return progressed;
}

void Reactor::set_polled(bool polled) {
    polled_ = polled;
    for (Socket* socket : hot_) {
        if (socket == nullptr) continue;
        socket->lent_ = false;
        update(*socket);
    }
}

std::size_t Reactor::lend(std::span<pollfd> room) {
    std::size_t count = 0;
    for (Socket* socket : hot_) {
        if (socket == nullptr || (socket->interest() & readable) == 0 || count == room.size()) continue;
        socket->lent_ = true;
        room[count++] = {.fd = socket->fd(), .events = POLLIN};
    }
    return count;
}

std::uint64_t Reactor::undelivered() const {
    std::uint64_t sum = 0;
    for (const auto& [token, socket] : sockets_) sum += socket->undelivered();
    return sum;
}

void Reactor::abandon() {
    abandoned_ = true;
    hot_ = {};
    for (auto& [token, socket] : sockets_) {
        socket->descriptor_.close();
        socket->on_abandoned();
    }
    watcher_->abandon();
}

}  // namespace weft::transport::sockets
