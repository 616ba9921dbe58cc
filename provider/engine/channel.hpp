// Event channels: a queue in memory, behind a real descriptor that is readable exactly while it has events.
//
// The descriptor is an eventfd that counts the events, so poll, O_NONBLOCK, signals and thread cancellation
// all behave as they do with the kernel's channels. The events stay here, where they can be withdrawn and
// where no number of them blocks the engine.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/result.hpp"
#include "core/base/ring.hpp"
#include "core/queues/events.hpp"
#include "provider/engine/worker_pool.hpp"

namespace weft::provider {

class Channel : public Interface {
public:
    // The application owns the descriptor, and any copies that it makes. -1 once it has closed them all.
    [[nodiscard]] int fd() const { return fds_.empty() ? -1 : fds_.front(); }
    void add_copy(int fd) { fds_.push_back(fd); }
    void remove_copy(int fd);
    Result<> open(bool nonblocking);
    virtual void on_closed() {}
    // Parent and child must not take each other's tokens.
    void after_fork_in_child();
    [[nodiscard]] virtual std::size_t size() const = 0;
    // The thread that last waited for an event or took one, or 0.
    pid_t last_reader = 0;

    // A completion channel has the worker of its CQs. Any worker may add to the other kinds, which have none.
    std::shared_ptr<Assignment> assignment;
    [[nodiscard]] const WorkerRef& worker() const;

    // The thread that calls `work` will take the next event before it unlocks, so that one needs no token.
    template <typename Work>
    void serve_reader(Work work) {
        const auto done = [](bool* flag) { *flag = false; };
        const std::unique_ptr<bool, decltype(done)> waiting{&(is_reader_waiting_ = true)};
        work();
    }

protected:
    void add_token();
    void withdraw_token();
    // For a reader that holds a token: whether it stands for an event that is still there.
    bool redeem_token();

private:
    std::vector<int> fds_;
    unsigned withdrawn_in_flight_ = 0;
    bool is_reader_waiting_ = false;
    bool has_event_without_token_ = false;
};

template <typename Event>
class EventChannel : public Channel {
public:
    void push(const Event& event) {
        if (!assignment) lock_shared_state();
        if (events_.full()) events_.resize(2 * events_.capacity());
        events_.push(event);
        add_token();
    }

    // For a reader that has taken a token from the descriptor. If there is nothing, it waits for another.
    std::optional<Event> pop() {
        if (!redeem_token() || events_.empty()) return std::nullopt;
        return events_.pop();
    }

    // For a reader that has no token.
    std::optional<Event> take() {
        if (events_.empty()) return std::nullopt;
        withdraw_token();
        return events_.pop();
    }

    template <typename Predicate>
    void withdraw_if(Predicate unwanted) {
        const std::size_t before = events_.size();
        events_.erase_if(unwanted);
        for (std::size_t i = events_.size(); i < before; ++i) withdraw_token();
    }

    [[nodiscard]] std::size_t size() const override { return events_.size(); }

private:
    Ring<Event> events_{4};
};

class EventSource;

struct VerbsEvent {
    EventSource* source;
    ibv_event_type type;  // Unused for a completion event.
};

// A completion channel, or a context's channel of asynchronous events.
class VerbsChannel final : public EventChannel<VerbsEvent> {
public:
    explicit VerbsChannel(std::size_t record_size) : record_size_(record_size) {}

    [[nodiscard]] std::size_t record_size() const { return record_size_; }

private:
    std::size_t record_size_;
};

// One verbs object's events on one channel.
class EventSource final : public EventSink {
public:
    // `element` is the pointer that the application gets. With no channel, events are dropped.
    EventSource(std::shared_ptr<VerbsChannel> channel, const void* element)
        : channel_(std::move(channel)), element_(element) {}
    ~EventSource() override { close(); }

    void raise(ibv_event_type event) override;
    // Withdraws unread events, which point to the object, and drops later ones.
    // Returns how many the application has read, and so must acknowledge.
    std::uint32_t close();

    [[nodiscard]] const VerbsChannel* channel() const { return channel_.get(); }
    [[nodiscard]] std::uint32_t delivered() const { return delivered_; }

    // Counts the event as read, and returns its element.
    const void* deliver() {
        ++delivered_;
        return element_;
    }

private:
    std::shared_ptr<VerbsChannel> channel_;
    const void* element_;
    std::uint32_t delivered_ = 0;
    std::uint32_t raised_ = 0;
};

}  // namespace weft::provider
