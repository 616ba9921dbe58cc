// A queue pair as every protocol sees it: requests in, checked access to their memory, completions out.
#pragma once

#include "core/queues/completion_queue.hpp"
#include "core/queues/counters.hpp"
#include "core/queues/receive_queue.hpp"

namespace weft {

// What the message that fills a receive says about itself.
struct Delivery {
    ibv_wc_status status = IBV_WC_SUCCESS;
    ibv_wc_opcode opcode = IBV_WC_RECV;
    std::uint32_t length = 0;
    unsigned flags = 0;                  // `ibv_wc_flags`
    std::uint32_t immediate_or_key = 0;  // The value is in host order.
    bool solicited = false;
    std::uint32_t source_qp = 0;  // These three are for UD.
    std::uint8_t service_level = 0;
    std::uint16_t source_lid = 0;
};

std::string_view name_of(ibv_qp_state state);

// Data to send, all of it checked.
struct Gathered {
    ByteView inline_data;
    std::span<const Extent> extents;

    template <typename Visit>
    void for_each_span(Visit visit) const {
        if (!inline_data.empty()) visit(inline_data);
        for (Extent extent : extents) {
            while (!extent.empty()) visit(ByteView{extent.take_span()});
        }
    }
};

class QueuePair : NonMovable {
public:
    struct Config {
        std::uint32_t number = 0;
        Accessor identity;
        ibv_qp_cap capacity{};
        CompletionQueue* send_cq = nullptr;
        CompletionQueue* receive_cq = nullptr;
        ReceiveQueue* shared_receives = nullptr;
        PortTally* port_tally = nullptr;
    };

    QueuePair(const Config& config, MemoryTable& memory, EventSink& events);
    ~QueuePair();

    [[nodiscard]] std::uint32_t number() const { return config_.number; }
    [[nodiscard]] Accessor identity() const { return config_.identity; }
    [[nodiscard]] const ibv_qp_cap& capacity() const { return config_.capacity; }
    [[nodiscard]] ibv_qp_state state() const { return state_; }
    [[nodiscard]] Access access() const { return access_; }
    MemoryTable& memory() { return memory_; }
    QpCounters& counters() { return counters_; }
    // A message that comes in pieces counts with its last.
    void count(Traffic kind, std::uint64_t bytes, bool is_last = true) {
        counters_.count(kind, bytes, is_last);
        if (config_.port_tally != nullptr) config_.port_tally->count(kind, bytes, is_last);
        if (lasting_counters != nullptr)
            lasting_counters->traffic[static_cast<std::size_t>(kind)].add_shared(bytes, is_last);
    }
    void count(std::uint64_t QpCounters::* counter, std::uint64_t amount = 1) {
        counters_.*counter += amount;
        if (lasting_counters != nullptr) std::atomic_ref{lasting_counters->*counter} += amount;
    }
    // If this is set, every QP also counts there, in memory that outlasts the process.
    static inline QpCounters* lasting_counters = nullptr;
    SendQueue& sends() { return sends_; }
    ReceiveQueue& receives() { return config_.shared_receives != nullptr ? *config_.shared_receives : own_; }

    // ERR flushes every request, and RESET discards them with their completions.
    void set_state(ibv_qp_state state);
    void set_access(Access access) { access_ = access; }
    // Completes the outstanding requests as flushed, including those posted in the error state.
    void flush();
    void raise(ibv_event_type event) { events_.raise(event); }
    // Raises `event` and enters the error state, unless the QP is already there.
    void fail(ibv_event_type event);

    // Retires the oldest send request. An error is reported even if the request is unsignaled.
    void complete_send(ibv_wc_status status);
    // Carries out a request that `is_local()`.
    Result<void, AccessError> execute_local(const SendRequest& request);
    static ibv_wc_status status_of_failed(const SendRequest& request);

    // Returns the receive that the current message fills, which the first call dequeues, or null.
    const Receive* current_receive();
    void complete_receive(const Delivery& delivery);

    // Checks all of a request's own buffers, for the use that its operation makes of them.
    Result<void, AccessError> check_buffers(const SendRequest& request);
    // Returns a part of the request's data, which stays valid until the next call.
    Result<Gathered, AccessError> gather(const SendRequest& request, std::uint32_t offset,
                                         std::uint32_t length);
    // These place bytes in a Read's or an atomic's buffers, and in the current receive.
    Result<void, AccessError> scatter(const SendRequest& request, std::uint32_t offset, ByteView bytes);
    Result<void, AccessError> scatter_to_receive(std::uint32_t offset, ByteView bytes);
    // Checks a peer's access, which the QP must allow as well as the region.
    Result<Extent, AccessError> resolve_remote(Key key, Iova iova, std::uint64_t length, Access access);

private:
    Result<std::span<Extent>, AccessError> resolve(std::span<const Sge> sges, std::uint32_t offset,
                                                   std::uint32_t length, Access access, Accessor who);
    Result<void, AccessError> scatter(std::span<const Sge> sges, std::uint32_t offset, ByteView bytes,
                                      Accessor who);
    void purge_completions();
    void count_failure(ibv_wc_status status);

    Config config_;
    MemoryTable& memory_;
    EventSink& events_;
    ibv_qp_state state_ = IBV_QPS_RESET;
    Access access_ = remote_access;
    QpCounters counters_;
    SendQueue sends_;
    ReceiveQueue own_;
    Receive receive_;
    bool receiving_ = false;
    std::array<Extent, sge_limit> extents_;
};

}  // namespace weft
