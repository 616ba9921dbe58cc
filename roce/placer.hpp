// Places the packets of Sends and Writes, which come in order, for RC and UC.
#pragma once

#include "core/queues/peer_requests.hpp"
#include "roce/context.hpp"

namespace weft::roce {

// Why a request was not carried out. RC answers each with a NAK, and UC drops the message.
enum class Fault : std::uint8_t {
    no_receive,
    bad_request,
    bad_length,
    bad_key,
    receive_too_small,  // These two have completed the receive with an error.
    receive_unusable,
};

Fault fault_for(Denial denial);
Counter counter_for(Fault fault);
std::string_view explain(Fault fault);

class Placer {
public:
    explicit Placer(Context& context) : context_(context) {}

    // After `Fault::no_receive` nothing has changed, and the same packet may come again.
    Result<void, Fault> place(const Packet& packet);
    [[nodiscard]] bool inside_message() const { return kind_ != Kind::unknown; }
    // A receive that the message had begun to fill serves the next one.
    void abandon_message() { kind_ = Kind::unknown; }

private:
    Result<void, Fault> place_send(const Packet& packet);
    Result<void, Fault> place_write(const Packet& packet);
    Result<void, Fault> deliver(const Packet& packet, ibv_wc_opcode opcode);

    Context& context_;
    Kind kind_ = Kind::unknown;  // This is the kind of the message under way.
    std::uint32_t offset_ = 0;
    Key key_{};  // Only a Write's first packet says where it goes.
    Iova iova_{};
    std::uint32_t length_ = 0;
};

}  // namespace weft::roce
