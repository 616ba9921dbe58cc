// The interface through which RoCE uses a network: one well-known UDP port, which the processes of a host may
// have to share. The rules at the top of transport.hpp hold here too.
#pragma once

#include "core/network/packet_batch.hpp"
#include "transport/transport.hpp"

namespace weft::transport {

class RoceEvents : public Interface {
public:
    // The bytes are lent for the length of the call.
    virtual void on_packet(const Arrival& arrival, ByteView bytes) = 0;
    // No more has arrived for now, or enough has that it is time to answer.
    virtual void on_burst_end() = 0;
    // ICMP says that nobody listens where a packet or a probe went.
    virtual void on_port_closed(const Address& /*port*/) {}
    // A process on this host has ended, and all that it sent has been delivered.
    virtual void on_process_ended() {}
    // A `Route` that lacked room may have some now.
    virtual void on_room() {}
};

// Each process has a numbered slot. It gets the packets for QP numbers, and the connection manager's messages
// for communication IDs, whose top byte is that number. A connection request goes to any process.
class RocePort : public Resource {
public:
    // What a process can `claim`. Only names below 2^45 are the caller's to use.
    struct Names {
        std::uint64_t first = 0;
        std::uint32_t count = 1;
        bool is_shared = false;  // Other processes may claim them in the same way.
    };
    // What the port should be given next. It is `any` only while no packet waits for the link.
    enum class Room : std::uint8_t { none, acknowledgements, any };

    // How packets reach one QP. Unlike the link, a ring that is full holds back only those that use it.
    struct Route {
        DataPath path = DataPath::wire;
        Room room = Room::any;
        PacketSink* sink = nullptr;  // If there is one, it takes a batch, or with less room its ACKs.
    };

    // How well a process keeps up with the packets that are sent to it.
    struct Intake {
        bool is_open = true;                     // It is false if the process or its QP is known to be gone.
        Instant overflowed_at = Instant::min();  // It was last seen to have dropped packets then.
        Instant read_up_to = Instant::min();     // It has dealt with all that reached it before this.
    };

    [[nodiscard]] virtual std::uint8_t slot() const = 0;  // A slot is never 0 or 255.
    // If this is not the port that the settings name, that one was taken, and no other host can be served.
    [[nodiscard]] virtual std::uint16_t udp_port() const = 0;
    [[nodiscard]] virtual std::uint16_t source_port() const = 0;
    // Returns whether a path may have this `flow_port` from now on.
    virtual bool open_flow(std::uint16_t /*port*/) { return true; }
    // Returns the source port of the slot's process, 0 if the slot is free, or nothing if that is unknown.
    [[nodiscard]] virtual std::optional<std::uint16_t> source_port_of(std::uint8_t /*slot*/) const {
        return std::nullopt;
    }
    [[nodiscard]] virtual bool supports_gso() const = 0;
    // The largest IP packet that reaches `remote` whole.
    virtual Result<std::uint32_t> mtu_to(const Address& remote) = 0;

    // A route is good until the next call of `review_routes`, which each new connection makes.
    virtual Route route_to(const Path& /*path*/, std::uint32_t /*peer_qp*/) { return {}; }
    virtual void review_routes() {}

    // What the link has no room for is copied, and waits for `resume`. Both return how many GSO batches could
    // not be sent for another reason. Those are simply lost.
    virtual std::size_t send(const PacketBatch& batch) = 0;
    virtual std::size_t resume() = 0;
    [[nodiscard]] virtual Room room() const = 0;
    // Before the process ends, this blocks until no packet waits, or until the deadline. It returns how many
    // bytes still wait, and delivers no event.
    virtual std::size_t drain(Instant deadline) = 0;

    // These two make system calls. The second is for a path that the port `can_see_peer` on.
    virtual Intake own_intake() = 0;
    virtual Intake intake_of(std::uint32_t peer_qp) = 0;
    [[nodiscard]] virtual bool can_see_peer(const Path& path) const = 0;
    // These tell peers on this host whether an RC QP takes requests, and whether some await their answers.
    virtual void set_receiving(std::uint32_t /*qp_number*/, bool /*receiving*/) {}
    virtual void set_answering(bool /*answering*/) {}

    // Sends an empty datagram to the destination's port. A weft process's source port discards those.
    virtual void probe(const Path& /*path*/) {}
    // Receives what is sent to a multicast group on those interfaces, until the handle is dropped.
    virtual Result<Handle<Resource>> join(const Address& group,
                                          std::span<const std::uint32_t> interfaces) = 0;

    // A claim fails if another process holds one of the names, and ends with its own process.
    virtual bool claim(const Names& names) = 0;
    virtual void unclaim(const Names& names) = 0;
    // Hands a packet to the other process that holds the name, if there is one.
    virtual bool pass_on(std::uint64_t name, const Arrival& arrival, ByteView bytes) = 0;
};

}  // namespace weft::transport
