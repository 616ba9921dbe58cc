// One side's application, for the targets that join two endpoints: a QP, and a region of each kind.
#pragma once

#include "core/queues/queue_pair.hpp"
#include "tests/fuzz/arena.hpp"

namespace weft::fuzz {

// Every application has the same keys and iovas, so each can name its peer's by its own.
class Application : EventSink, CompletionEvents {
public:
    explicit Application(std::uint32_t qp_number);
    ~Application() override;

    // Chooses any request that sends something, with any buffers. The caller must make it fit its protocol.
    static SendRequest choose_request(Input& input);
    void post(SendRequest request, Input& input, const Destination* destination = nullptr);
    // Posts a receive, polls, invalidates or deregisters.
    void act_locally(Input& input);
    // Turns what has been invalidated into guards. Call it after each step that may have done so.
    void withdraw_invalidated();

    [[nodiscard]] const Settings& settings() const { return settings_; }
    QueuePair& qp() { return qp_; }
    Sge choose_buffer(Input& input);

private:
    enum Role : std::uint8_t { open, read_only, foreign, passing, window, fast };

    void add_ordinary(Role role, PdId pd, Access access);
    void add_window();
    void add_fast();
    void post_receive(Input& input);
    void poll();

    void raise(ibv_event_type /*event*/) override {}
    void notify() override {}
    void overrun() override { require(false, "a CQ as deep as its queues does not overrun"); }
    void start_timer(Duration /*delay*/) override {}
    void stop_timer() override {}
    std::uint64_t timestamp() override { return 0; }

    Arena arena_;
    Settings settings_;
    MemoryTable memory_{settings_, 1, nullptr};
    CompletionQueue cq_;
    QueuePair qp_;
    std::array<Region*, Arena::slot_count> regions_{};
    std::array<Sge, Arena::slot_count> wholes_{};
    std::vector<bool> completed_;  // The index is the request's ID.
};

}  // namespace weft::fuzz
