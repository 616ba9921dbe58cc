// What RoCE asks of a network: one well-known UDP port, which the processes of a host may have to share.
// The rules at the top of transport.hpp hold here too.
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
};

// Each process is a member with a number. It gets the packets for QP numbers, and the connection manager's
// messages for communication IDs, whose top byte is that number. A connection request goes to any member.
class RocePort : public Resource {
public:
    // For claims. Only the low 30 bits are the caller's to use.
    enum class Name : std::uint32_t {};
    // What the port should be given next. It is `any` only while no packet waits for the link.
    enum class Room : std::uint8_t { none, acknowledgements, any };

    // How well a process keeps up with the packets that are sent to it.
    struct Intake {
        bool is_open = true;                     // False if the process or its QP is known to be gone.
        Instant overflowed_at = Instant::min();  // When it was last seen to have dropped some.
        Instant read_up_to = Instant::min();     // It has dealt with all that reached it before this.
    };

    [[nodiscard]] virtual std::uint8_t slot() const = 0;  // Never 0 or 255.
    [[nodiscard]] virtual std::uint16_t source_port() const = 0;
    // That of the process that has the number now, or 0 if none has. Nothing if that cannot be told.
    [[nodiscard]] virtual std::optional<std::uint16_t> source_port_of(std::uint8_t /*slot*/) const {
        return std::nullopt;
    }
    [[nodiscard]] virtual bool supports_gso() const = 0;
    // The largest IP packet that reaches `remote` whole.
    virtual Result<std::uint32_t> mtu_to(const Address& remote) = 0;

    // What the link has no room for is copied, and waits for `resume`. Both return how many trains could not
    // be sent for another reason. Like any others, those are simply lost.
    virtual std::size_t send(const PacketBatch& batch) = 0;
    virtual std::size_t resume() = 0;
    [[nodiscard]] virtual Room room() const = 0;
    // For a process that is about to end. Blocks until no packet waits, or the deadline, and returns how many
    // bytes still do. Delivers no event.
    virtual std::size_t drain(Instant deadline) = 0;

    // These two make system calls. The second is for a path that the port `can_see_peer` on.
    virtual Intake own_intake() = 0;
    virtual Intake intake_of(std::uint32_t peer_qp) = 0;
    [[nodiscard]] virtual bool can_see_peer(const Path& path) const = 0;
    // For the peers that can see this process: an RC QP takes requests, and some are read but not answered.
    virtual void set_receiving(std::uint32_t /*qp_number*/, bool /*receiving*/) {}
    virtual void set_answering(bool /*answering*/) {}

    // Sends an empty datagram to the destination's port. A member's source port discards those.
    virtual void probe(const Path& /*path*/) {}
    // Receives what is sent to a multicast group on those interfaces, until the handle is dropped.
    virtual Result<Handle<Resource>> join(const Address& group,
                                          std::span<const std::uint32_t> interfaces) = 0;

    // Fails if another member holds the name. A claim ends with its process.
    virtual bool claim(Name name) = 0;
    virtual void unclaim(Name name) = 0;
    // Hands a packet to the other member that holds the name, if there is one.
    virtual bool pass_on(Name name, const Arrival& arrival, ByteView bytes) = 0;
};

}  // namespace weft::transport
