// Writes verbs events into the trace, and ties them to packets.
#pragma once

#include "provider/trace/posts.hpp"
#include "provider/trace/qp_directory.hpp"
#include "trace/recorder.hpp"

namespace weft::provider::tracing {

class Tracer final : public Observer {
public:
    Tracer(const Settings& settings, const QpDirectory& qps)
        : settings_(settings), qps_(qps), recorder_(settings) {}

    [[nodiscard]] const Settings& settings() const { return settings_; }
    trace::Recorder& recorder() { return recorder_; }

    // Returns the frame of the post that an outgoing packet carries out, or 0. See `Posts`.
    trace::FrameNumber cause_of(const Ends& stream, const rdmap::Header& header, std::size_t payload_size);
    trace::FrameNumber cause_of(const Path& path, const roce::Packet& packet);
    // Names the packet that causes the events from now on, or with 0, none.
    void set_handled(trace::FrameNumber packet) { handled_ = packet; }

    void after_fork_in_child();

private:
    void on_created(ObjectKind kind, Interface& object) override;
    void on_destroying(ObjectKind kind, Interface& object, bool abandoned) override;
    void on_state_changed(QueuePair& qp, ibv_qp_state before) override;
    void on_connected(QueuePair& qp, const Address& local, const Address& remote) override;
    void on_fatal_event(QueuePair& qp, ibv_event_type event) override;
    void on_send_posted(QueuePair& qp, std::uint64_t position, const SendRequest& request) override;
    void on_receive_posted(QueuePair* qp, ReceiveQueue& queue, const ibv_recv_wr& request) override;
    void on_send_retired(QueuePair& qp, std::uint64_t position, const SendRequest& request,
                         ibv_wc_status status) override;
    void on_receive_completed(QueuePair& qp, const ibv_wc& completion) override;
    void on_registered(const Region& region) override;
    void on_invalidating(const Region& region, Accessor who, Invalidation how) override;
    void on_deregistering(const Region& region) override;

    Posts* posts_of(const QpDirectory::Entry* qp);
    void note_roce_peer(const QpDirectory::Entry& qp);

    const Settings& settings_;
    const QpDirectory& qps_;
    trace::Recorder recorder_;
    std::unordered_map<std::uint32_t, Posts> posts_;
    std::unordered_map<const ReceiveQueue*, std::uint32_t> srq_numbers_;
    std::uint32_t srqs_created_ = 0;
    trace::FrameNumber handled_ = 0;
};

}  // namespace weft::provider::tracing
