// An established iWARP connection: moves bytes between a stream and an RDMAP endpoint, until one of them
// ends.
#pragma once

#include "ddp_rdmap/endpoint.hpp"
#include "provider/iwarp/link.hpp"
#include "provider/iwarp/qp.hpp"

namespace weft::provider::iwarp {

class Connection final : public transport::StreamEvents {
public:
    // `on_ended` is called once, after the QP has been flushed and, in an orderly close, after the peer's
    // FIN. It must not destroy the connection.
    Connection(Stack& stack, IwarpQp& qp, const mpa::Agreement& agreement, DataPath path,
               std::function<void()> on_ended);
    ~Connection() override;

    void start(ParkedLink& parked);
    void on_posted();
    void transmit();
    [[nodiscard]] const Address& peer() const { return peer_; }
    // Adds the stream's new retransmissions to the QP's counter.
    void count_retransmissions();
    // Closes in good order: sends what is posted, then a FIN, flushes the QP, and awaits the peer's FIN.
    void disconnect();
    // Flushes the QP at once. What has completed is still delivered.
    void close();
    void abort(std::string_view reason);

    void on_connected() override {}
    void on_received(ByteView bytes) override;
    void on_drained() override;
    void on_closed(std::errc reason) override;

private:
    void send_fin();
    void give_up();
    [[nodiscard]] std::size_t max_fpdu() const;
    void explain_held_requests() const;
    void terminate();
    void log_break(std::string_view reason) const;
    void leave_qp();
    void finish();

    Stack& stack_;
    const WorkerRef& worker_;
    IwarpQp* qp_;  // The pointer is null once the QP has been flushed.
    std::optional<rdmap::Endpoint> endpoint_;
    std::function<void()> on_ended_;
    std::unique_ptr<Link> link_;
    Address peer_;
    std::uint64_t retransmissions_counted_ = 0;
    bool is_closing_ = false;
    bool warns_of_held_requests_;  // It is cleared once the warning of held requests is scheduled.
    Timer explain_;
    Timer resume_;
    Timer nudge_;
    std::vector<std::byte> unsent_terminate_;
    Timer give_up_;
};

}  // namespace weft::provider::iwarp
