// The receiving half of an RDMAP stream: checks each DDP segment, places it, and delivers whole messages.
#pragma once

#include "ddp_rdmap/read_queues.hpp"

namespace weft::rdmap {

// The extensions of RFC 7306 that this device accepts.
struct Extensions {
    bool atomics = true;
    bool immediate_data = true;
};

class Receiver {
public:
    Receiver(ReadQueues& read_queues, const mpa::Agreement& agreement, Extensions extensions);

    Step<> on_segment(ByteView ulpdu);

    [[nodiscard]] bool inside_message() const { return inside_message_; }

private:
    struct Segment {
        Header header;
        ByteView payload;
    };

    // A message that RDMAP itself consumes. It is small, but DDP may still cut it up.
    struct Assembly {
        std::array<std::byte, 128> bytes{};
    };

    static auto blame(const Segment& segment, Fault fault, std::string_view detail = {});

    Step<> dispatch(const Segment& segment);
    Step<> on_write(const Segment& segment);
    Step<> on_read_response(const Segment& segment);
    Step<> on_send(const Segment& segment);
    Step<> deliver_send(const Segment& segment);
    Step<> assemble(const Segment& segment);
    Step<> on_immediate(const Segment& segment, ByteView body);
    Step<> on_request(const Segment& segment, ByteView body);
    Step<> on_atomic_response(const Segment& segment, ByteView body);
    Step<> on_terminate(ByteView body);
    Step<> fail_own_request(SendQueue::Position position, AccessError error);

    ReadQueues& read_queues_;
    QueuePair& qp_;
    Extensions extensions_;
    bool first_segment_ = true;
    bool rtr_is_send_;
    bool inside_message_ = false;
    std::array<Msn, queue_count> expected_msn_{Msn::first, Msn::first, Msn::first, Msn::first};
    std::array<Assembly, queue_count> assemblies_;
    // Immediate Data reports the length of the Write just before it.
    std::uint32_t write_length_ = 0;
    bool write_is_whole_ = true;
};

}  // namespace weft::rdmap
