// One QP as the RoCE transport sees it. Packets and the time come in; packets and a deadline go out.
#pragma once

#include "roce/requester.hpp"
#include "roce/responder.hpp"
#include "roce/unreliable.hpp"

namespace weft::roce {

class Endpoint : NonMovable {
public:
    // `attributes` are the QP's, as its owner keeps them. A UD message must fit `port_mtu`.
    Endpoint(QueuePair& qp, Service service, ibv_qp_attr& attributes, ibv_mtu port_mtu,
             const Settings& settings, Counters& counters);

    // Between these two, the owner stores the attributes and changes the QP's state.
    [[nodiscard]] Result<> check_modify(const ibv_qp_attr& change, int mask, ibv_qp_state next) const;
    void on_modified();
    // Sets the IP path that the QP's address vector stands for.
    void set_path(const Path& path);
    void set_lids(const LidSpace& lids) { context_.lids = lids; }
    // Fills in the attributes that change by themselves.
    void describe(ibv_qp_attr& attributes) const;
    [[nodiscard]] Service service() const { return context_.service; }
    // The result is null unless this is an RC QP that has reached RTS.
    Requester* requester() { return requester_ ? &*requester_ : nullptr; }

    void on_packet(const Received& received, Instant now);
    [[nodiscard]] bool has_output() const;
    [[nodiscard]] const Destination* next_destination() const {
        return sender_ ? sender_->next_destination() : nullptr;
    }
    void fill(PacketBatch& batch, Instant now);
    // These handle an ACK or a CNP, which may leave before all else. `fill` writes them too.
    [[nodiscard]] bool has_acknowledgements() const;
    void fill_acknowledgements(PacketBatch& batch);
    // These handle the responses to Reads and atomics. A later ACK has to wait for them.
    [[nodiscard]] bool has_responses() const;
    void fill_responses(PacketBatch& batch);
    // Tells the peer that its packets may have been dropped here, or that their answers are held up.
    void notify_of_congestion() { notification_due_ = is_receiving(); }
    [[nodiscard]] bool is_receiving() const { return responder_ && !failed(); }

    [[nodiscard]] Instant deadline() const;
    void on_timer(Instant now, const LocalCauses& causes = {});

    // A probe repeats a PSN that the peer has had, so the peer acknowledges it and does nothing else.
    [[nodiscard]] bool can_probe(std::uint32_t peer_qp) const {
        return requester_ && context_.attributes.dest_qp_num == peer_qp;
    }
    void write_probe(PacketBatch& batch) const;
    [[nodiscard]] std::uint64_t packets_heard() const { return packets_heard_; }

    // Returns, once, why the QP has entered ERR or SQE by itself. Otherwise the result is empty.
    std::string_view take_breakdown() { return std::exchange(context_.breakdown, {}); }
    [[nodiscard]] const Path& path() const { return context_.path; }
    [[nodiscard]] const Address& peer() const { return context_.path.destination; }

private:
    void reset();
    void on_connected_packet(const Received& received, Instant now);
    void on_congestion_mark(const Packet& packet, Instant now);
    [[nodiscard]] bool failed() const { return context_.qp.state() == IBV_QPS_ERR; }
    [[nodiscard]] bool draining() const;
    [[nodiscard]] bool has_request_output() const;
    void settle();

    Context context_;
    ibv_mtu port_mtu_;
    // The receiving half exists from RTR on, and the sending half from RTS on.
    std::optional<Requester> requester_;
    std::optional<Responder> responder_;
    std::optional<UnreliableSender> sender_;
    std::optional<UcReceiver> uc_receiver_;

    std::uint64_t packets_heard_ = 0;
    bool requests_first_ = false;
    bool notification_due_ = false;
    Instant next_notification_;
};

}  // namespace weft::roce
