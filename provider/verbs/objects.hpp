// The verbs objects. Each is the structure that the application holds, joined to the core's own.
#pragma once

#include "provider/engine/burst.hpp"
#include "provider/verbs/builder.hpp"
#include "provider/verbs/context.hpp"

namespace weft::provider {

struct Pd final : ibv_pd, Object {
    static constexpr Kind kind = Kind::pd;
    static Pd& of(ibv_pd* pd) { return static_cast<Pd&>(*pd); }

    // A parent domain stands for the PD that it was made from.
    explicit Pd(PdId identity, Pd* base_pd = nullptr, ThreadDomain* td = nullptr)
        : ibv_pd{}, id(identity), base(base_pd), thread_domain(td) {}

    const PdId id;
    Use<Pd> base;
    Use<ThreadDomain> thread_domain;
};

// An entry of the memory table, removed with its owner.
class RegionEntry : NonMovable {
public:
    RegionEntry(Pd& pd, Region& region) : owner(&pd), entry(region) {}
    ~RegionEntry() { (void)Device::get().memory().remove(entry); }

    Use<Pd> owner;
    Region& entry;
};

struct Mr final : abi::MemoryRegion, Object, RegionEntry {
    static constexpr Kind kind = Kind::region;
    static Mr& of(ibv_mr* mr) { return static_cast<Mr&>(*mr); }

    Mr(Pd& domain, Region& region) : abi::MemoryRegion{}, RegionEntry(domain, region) {}
};

struct Mw final : ibv_mw, Object, RegionEntry {
    static constexpr Kind kind = Kind::window;
    static Mw& of(ibv_mw* mw) { return static_cast<Mw&>(*mw); }

    Mw(Pd& domain, Region& region) : ibv_mw{}, RegionEntry(domain, region) {}
};

// An ibv_cq is the start of an ibv_cq_ex.
struct Cq final : ibv_cq_ex, Object, CompletionEvents {
    static constexpr Kind kind = Kind::cq;
    static Cq& of(ibv_cq_ex* cq) { return static_cast<Cq&>(*cq); }
    static Cq& of(ibv_cq* cq) { return of(reinterpret_cast<ibv_cq_ex*>(cq)); }

    Cq(Context& owner, std::uint32_t depth, std::shared_ptr<VerbsChannel> completion_channel, bool stamps);

    void notify() override {
        was_found_empty = false;
        completion_events.raise({});
    }
    bool hides_completion() override;
    void overrun() override;
    void start_timer(Duration delay) override { moderation_timer.start(delay); }
    void stop_timer() override { moderation_timer.stop(); }
    std::uint64_t timestamp() override;
    // Appends the threads that may be about to take a completion, or be busy with one.
    void list_consumers(std::vector<pid_t>& threads) const;

    const std::shared_ptr<Assignment> worker;
    CompletionQueue queue;
    EventSource completion_events;
    EventSource async_events;
    Timer moderation_timer;
    Timer overrun_timer;
    Timer revealing{*worker, [this] { queue.reveal(); }};
    bool was_found_empty = false;  // This is about the last poll, unless an event has come since.
    const bool has_timestamps;
    pid_t last_poller = 0;
    Use<Pd> parent_domain{nullptr};

    std::mutex reading;  // It is held from ibv_start_poll to ibv_end_poll.
    Completion current{};
};

struct Srq final : ibv_srq, Object {
    static constexpr Kind kind = Kind::srq;
    static Srq& of(ibv_srq* srq) { return static_cast<Srq&>(*srq); }

    Srq(Pd& domain, std::uint32_t depth, std::uint32_t max_sge)
        : ibv_srq{},
          owner(&domain),
          queue(domain.id, depth, max_sge),
          events(Context::of(domain.context).async_channel(), static_cast<ibv_srq*>(this)) {}

    const std::shared_ptr<Assignment> worker = Device::get().workers().assign();
    Use<Pd> owner;
    ReceiveQueue queue;
    EventSource events;
};

// An ibv_qp is the start of an ibv_qp_ex.
struct Qp final : abi::QueuePair, Object {
    static constexpr Kind kind = Kind::qp;
    static Qp& of(ibv_qp_ex* qp) { return static_cast<Qp&>(*qp); }
    static Qp& of(ibv_qp* qp) { return of(reinterpret_cast<ibv_qp_ex*>(qp)); }

    Qp(const ibv_qp_init_attr_ex& init, std::uint32_t number);
    ~Qp() override;

    // Hands the posted requests to the protocol.
    void send_posted();
    void end_hold();

    Use<Pd> owner;
    Use<Cq> send_cq;
    Use<Cq> receive_cq;
    Use<Srq> srq;
    const WorkerRef& worker;
    const bool signal_all;
    bool has_explained_signaling = false;
    pid_t closer = 0;  // The thread that moved it to SQD or ERR, which is how rdma_disconnect begins.
    ibv_qp_attr attributes{};
    EventSource events;
    weft::QueuePair core;
    std::unique_ptr<QpDriver> driver;
    Burst burst;
    Timer held_posts{worker, [this] { end_hold(); }};
    Timer late_posts{worker, [this] { send_posted(); }};  // Under `strict`, this follows the hold.
    std::unique_ptr<Builder> builder;                     // The builder serves the ibv_wr_* calls.
};

// Posts a list up to the first request that is refused. With `all_or_none`, a refusal posts nothing.
int post_requests(Qp& qp, ibv_send_wr* list, ibv_send_wr** refused, bool all_or_none);

}  // namespace weft::provider
