// The RoCE driver of one QP, which joins its protocol endpoint to the stack and to a timer.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/roce/stack.hpp"
#include "roce/endpoint.hpp"

namespace weft::provider::rocev2 {

// Returns a set of `ibv_qp_create_send_ops_flags`.
std::uint64_t send_operations_of(ibv_qp_type type, const Settings& settings);

class RoceQp final : public QpDriver {
public:
    RoceQp(Stack& stack, const Adapter& adapter, QueuePair& qp, ibv_qp_type type, ibv_qp_attr& attributes);
    ~RoceQp() override;

    [[nodiscard]] std::uint32_t number() const { return qp_.number(); }
    [[nodiscard]] const roce::Endpoint& endpoint() const { return endpoint_; }
    void on_packet(const roce::Received& received, Instant now);
    // Nothing leaves a silenced QP, and nothing reaches it.
    [[nodiscard]] bool is_silenced() const { return is_cut_ || adapter_.is_held_down; }
    [[nodiscard]] bool may_send();
    // Returns how the packets that `fill` would write next reach their QP.
    [[nodiscard]] transport::RocePort::Route route() const;
    // Returns whether there is more to send.
    bool fill(PacketBatch& batch, Instant now, DataPath path);
    // Returns whether any acknowledgement did not fit the batch.
    bool fill_acknowledgements(PacketBatch& batch);
    void fill_responses(PacketBatch& batch) { endpoint_.fill_responses(batch); }
    // Tells the peer if packets were dropped here, or if responses have had no turn since the last call.
    // Returns whether it did.
    bool report_congestion(bool overflowed);

    // The stack keeps these two, which say whether the QP is in its queues.
    bool is_awake = false;
    bool is_acknowledging = false;

private:
    Result<ibv_qp_state> check_modify(const ibv_qp_attr& attributes, int mask, ibv_qp_state next) override;
    void on_modified() override;
    void describe(ibv_qp_attr& attributes) const override { endpoint_.describe(attributes); }
    [[nodiscard]] Address peer() const override { return endpoint_.peer(); }
    [[nodiscard]] DataPath path() const override { return path_; }
    [[nodiscard]] ProtocolKind protocol() const override { return ProtocolKind::roce; }
    [[nodiscard]] const Path* route_to_peer() const override { return &endpoint_.path(); }
    [[nodiscard]] bool is_inherited() const override { return stack_.abandoned(); }
    // A peer finds out when its retries run out.
    void on_fatal(std::string_view /*reason*/) override { publish_state(); }
    bool cut(std::string_view reason) override;
    Result<> admit(const ibv_send_wr& posted, SendRequest& request) override;
    void on_posted() override;
    Result<> attach_group(const ibv_gid& group) override;
    Result<> detach_group(const ibv_gid& group) override;

    void follow_deadline();
    void on_timer();
    roce::LocalCauses local_causes(Duration silence);
    void publish_state();
    void fill_in_turn(PacketBatch& batch, Instant now);
    void leave_window();

    Stack& stack_;
    const Adapter& adapter_;
    QueuePair& qp_;
    const ibv_qp_attr& attributes_;
    roce::Endpoint endpoint_;
    Timer timer_;
    Instant timer_deadline_ = never;
    std::optional<Share> share_;  // An RC QP has a share from RTS on.
    bool has_turn_ = false;       // The batch filled up before the QP's turn was over.
    bool is_receiving_ = false;   // This is the value last given to the stack.
    bool was_served_ = false;     // `fill` has run since the last `report_congestion`.
    bool has_reported_wait_ = false;
    bool is_cut_ = false;
    DataPath path_ = DataPath::none;
    // These number the last batches that held any of the QP's packets, and any of its responses.
    std::uint64_t last_batch_ = 0;
    std::uint64_t last_response_batch_ = 0;
};

}  // namespace weft::provider::rocev2
