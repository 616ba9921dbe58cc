// The services without acknowledgements: UC, which has a connection, and UD, which has none.
#pragma once

#include "roce/placer.hpp"

namespace weft::roce {

// The sender serves both UC and UD. A request is complete once its last packet is written.
class UnreliableSender : NonMovable {
public:
    explicit UnreliableSender(Context& context)
        : context_(context), psn_(to_psn(context.attributes.sq_psn)) {}

    [[nodiscard]] bool has_output() const;
    // Returns where the next UD Send goes, or null.
    [[nodiscard]] const Destination* next_destination() const;
    void fill(PacketBatch& batch);

    [[nodiscard]] bool drained() const { return index_ == 0; }
    [[nodiscard]] Psn next_psn() const { return psn_; }

private:
    Result<bool, ibv_wc_status> advance(PacketBatch& batch, const SendRequest& request);

    Context& context_;
    Psn psn_;
    std::uint32_t index_ = 0;  // This numbers the next packet within the oldest request.
};

// A message that loses a packet is dropped whole, and the next one starts afresh.
class UcReceiver : NonMovable {
public:
    explicit UcReceiver(Context& context)
        : context_(context), placer_(context), expected_(to_psn(context.attributes.rq_psn)) {}

    void on_request(const Packet& packet);
    [[nodiscard]] Psn expected_psn() const { return expected_; }

private:
    Context& context_;
    Placer placer_;
    Psn expected_;
};

void receive_datagram(Context& context, const Received& received);

}  // namespace weft::roce
