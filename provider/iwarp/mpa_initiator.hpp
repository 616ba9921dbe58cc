// The initiator's part of the set-up: opens a TCP connection, sends the MPA request and reads the reply.
#pragma once

#include "provider/iwarp/link.hpp"
#include "provider/iwarp/port_mapper.hpp"

namespace weft::provider::iwarp {

class MpaInitiator final : public transport::StreamEvents {
public:
    struct Replied {
        std::unique_ptr<ParkedLink> link;
        mpa::SetupFrame reply;
        mpa::Agreement agreement;  // It is meaningless if the reply is a rejection.
    };

    // The callback is called once, and never from the constructor. It may destroy the initiator.
    using Done = std::function<void(Result<Replied>)>;

    MpaInitiator(Stack& stack, transport::Port& port, const Address& local, const Address& remote,
                 const transport::StreamOptions& options, mpa::ReadDepths wanted, ByteView private_data,
                 Done done);
    ~MpaInitiator() override { leave_line(); }

    void on_connected() override;
    void on_received(ByteView bytes) override;
    void on_drained() override {}
    void on_closed(std::errc reason) override;

private:
    void ask_mapper();
    void on_mapped(const Address& listener);
    void open_connection();
    void on_refused();
    void send_request();
    void leave_line();
    void on_timer();
    void fail(std::errc reason, std::string_view explanation);
    void finish(Result<Replied> result);

    Stack& stack_;
    transport::Port& port_;
    Address local_;
    Address remote_;
    transport::StreamOptions options_;
    std::vector<std::byte> private_data_;
    mpa::Offer offer_;
    Done done_;

    std::optional<MapperClient> mapper_;  // It is kept after it answers, so that it is asked only once.
    std::unique_ptr<Link> link_;
    mpa::SetupReader reader_{mpa::SetupFrame::Kind::reply};
    enum class Phase : std::uint8_t {
        pausing,
        connecting,
        awaiting_turn,
        awaiting_reply,
        reading_reply
    } phase_ = Phase::connecting;
    std::errc refusal_{};             // The transport gave this error before any packet left.
    std::optional<Replied> replied_;  // The reply waits here while mpa.settle runs.
    Duration paused_{};               // This sums the pauses between attempts that were refused.
    Timer timer_;

    Stack::Lines::iterator line_;
    std::optional<std::list<MpaInitiator*>::iterator> line_entry_;
};

}  // namespace weft::provider::iwarp
