#include "transport/sockets/shared_port.hpp"

#include <fcntl.h>
#include <linux/udp.h>

#include "core/settings/refusal.hpp"
#include "transport/packet_queue.hpp"
#include "transport/sockets/packet_io.hpp"
#include "transport/sockets/slot_table.hpp"
#include "transport/sockets/socket_calls.hpp"

namespace weft::transport::sockets {
namespace {

// Packets for a host that does not answer ARP stay in the socket for seconds. Others must get past them.
constexpr Duration longest_stall = std::chrono::milliseconds{100};
constexpr Duration drain_pause = std::chrono::microseconds{200};

constexpr std::size_t most_flows = 64;

std::uint64_t name_of_slot(std::uint8_t slot) { return std::uint64_t{1} << 45 | slot; }

// A claim is a lock on the lock file: it begins where its first name says, and the low bits of its length are
// the holder's own UDP port. So asking for a lock finds the holder, and the kernel cleans up after a death.
struct flock range_of(const RocePort::Names& names, short type, std::uint16_t port) {
    return {.l_type = type,
            .l_whence = SEEK_SET,
            .l_start = static_cast<off_t>(names.first) << 17,
            .l_len = (off_t{names.count - 1} << 17) + port};
}

// This header precedes a packet that one process passes to another.
struct Envelope {
    std::uint64_t secret;
    Arrival arrival;
};

// The `Socket` base is this process's own socket: it sends everything, and receives what is passed on.
class SharedPort final : public RocePort, public Socket {
public:
    SharedPort(Reactor& reactor, sys::Descriptor own, std::uint16_t source_port, PortGroup group,
               const RoceSettings& settings, RoceEvents& events)
        : Socket(reactor, std::move(own)),
          group_(std::move(group)),
          port_(group_.udp_port),
          source_port_(source_port),
          supports_gso_(settings.gso && get_option(fd(), IPPROTO_UDP, UDP_SEGMENT)),
          events_(events) {}

    Result<> start() {
        // What was sent to an earlier holder of our slot is of no use to us.
        const int ours = group_.sockets.at(slot()).get();
        for (int round = 0; round < 4096 && !reader_.read(ours, port_).empty(); ++round) {
        }
        for (const std::size_t index : {std::size_t{0}, std::size_t{slot()}}) {
            auto copy = sys::open_with(SYS_fcntl, group_.sockets.at(index).get(), F_DUPFD_CLOEXEC, 0);
            if (!copy) return failure(copy.error());
            parts_.emplace_back(
                &reactor().add<Part>(std::move(*copy), *this, index == 0 ? Role::requests : Role::own));
        }
        parts_.emplace_back(&reactor().add<Part>(std::move(group_.rendezvous), *this, Role::rendezvous));
        claim({name_of_slot(slot())});
        return {};
    }

    [[nodiscard]] std::uint8_t slot() const override { return group_.slot; }
    [[nodiscard]] std::uint16_t source_port() const override { return source_port_; }
    [[nodiscard]] std::uint16_t udp_port() const override { return port_; }
    [[nodiscard]] bool supports_gso() const override { return supports_gso_; }

    // A socket sends from one port, so each flow needs its own. The user's other processes may share it.
    bool open_flow(std::uint16_t port) override {
        if (flows_.contains(port)) return true;
        if (fd() < 0 || flows_.size() == most_flows) return false;
        auto socket = open_dual_socket(port, true);
        if (!socket || !PacketWriter::prepare(socket->get())) return false;
        (void)set_option(socket->get(), SOL_SOCKET, SO_RCVBUF, 0);  // Nothing reads it.
        flows_[port] = std::move(*socket);
        return true;
    }

    [[nodiscard]] std::optional<std::uint16_t> source_port_of(std::uint8_t other) const override {
        if (other == slot()) return source_port_;
        const auto holder = lock(F_GETLK, range_of({name_of_slot(other)}, F_WRLCK, 1));
        if (!holder) return std::nullopt;
        return holder->l_type == F_UNLCK ? 0 : static_cast<std::uint16_t>(holder->l_len);
    }

    Result<std::uint32_t> mtu_to(const Address& remote) override {
        const auto socket = open_socket(remote, SOCK_DGRAM);
        if (!socket) return failure(socket.error());
        WEFT_TRY(connect_socket(socket->get(), remote.with_port(port_)));
        const bool ipv4 = remote.family == Address::Family::ipv4;
        return get_option(socket->get(), ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU)
            .map([](int mtu) { return static_cast<std::uint32_t>(mtu); });
    }

    std::size_t send(const PacketBatch& batch) override {
        std::size_t lost = 0;
        const bool may_leave = queue_.empty() || batch.is_urgent();
        const GsoBatches rest =
            may_leave ? write(batch.gso_batches(), batch.is_urgent(), lost) : batch.gso_batches();
        return lost + queue_.add(rest);
    }

    std::size_t resume() override {
        std::size_t lost = 0;
        queue_.keep(write(queue_.gso_batches(), false, lost));
        return lost;
    }

    void probe(const Path& path) override {
        const PacketBatch::GsoBatch empty{.path = path, .length = 1};
        if (fd() >= 0) (void)writer_.write(fd(), {&empty, 1});
    }

    [[nodiscard]] Room room() const override { return queue_.room(); }

    // The kernel sends what a socket holds even after its process has gone.
    std::size_t drain(Instant deadline) override {
        for (resume(); !queue_.empty() && Clock::now() < deadline; resume()) sys::sleep_for(drain_pause);
        return queue_.bytes();
    }

    Intake own_intake() override { return table_.intake_of(slot()); }

    Intake intake_of(std::uint32_t peer_qp) override {
        const auto peer = static_cast<std::uint8_t>(peer_qp >> 16);
        if (!table_.shared()) return {.is_open = false};
        Intake intake = table_.intake_of(peer);
        intake.is_open = table_.is_receiving(peer_qp) && source_port_of(peer) != 0;
        return intake;
    }

    [[nodiscard]] bool can_see_peer(const Path& path) const override {
        return table_.shared() && (path.destination.is_loopback() || path.destination.same_host(path.source));
    }
    void set_receiving(std::uint32_t qp_number, bool receiving) override {
        table_.set_receiving(qp_number, receiving);
    }
    void set_answering(bool answering) override { table_.set_answering(answering); }

    Result<Handle<Resource>> join(const Address& group, std::span<const std::uint32_t> interfaces) override {
        if (fd() < 0) return failure(std::errc::network_down);
        // Each group gets a socket of its own, so that the membership ends with this process.
        auto socket = open_socket(group, SOCK_DGRAM);
        if (!socket) return failure(socket.error());
        WEFT_TRY(set_option(socket->get(), SOL_SOCKET, SO_REUSEPORT, 1));
        WEFT_TRY(PacketReader::prepare(socket->get()));
        Address local = group.with_port(port_);
        local.scope = interfaces.empty() ? 0 : interfaces.front();
        WEFT_TRY(bind_socket(socket->get(), local));

        Result<long> joined = failure(std::errc::no_such_device);
        for (const std::uint32_t interface : interfaces) {
            group_req request{.gr_interface = interface};
            const sockaddr_in6 address = group.to_sockaddr();
            std::memcpy(&request.gr_group, &address, sizeof address);
            const int level = group.family == Address::Family::ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
            const auto done =
                sys::call(SYS_setsockopt, socket->get(), level, MCAST_JOIN_GROUP, &request, sizeof request);
            if (!joined) joined = done;
        }
        WEFT_TRY(joined);
        return Handle<Resource>{&reactor().add<Part>(std::move(*socket), *this, Role::multicast)};
    }

    bool claim(const Names& names) override {
        return lock(F_SETLK, range_of(names, names.is_shared ? F_RDLCK : F_WRLCK, source_port_)).has_value();
    }
    void unclaim(const Names& names) override { (void)lock(F_SETLK, range_of(names, F_UNLCK, source_port_)); }

    bool pass_on(std::uint64_t name, const Arrival& arrival, ByteView bytes) override {
        const auto holder = lock(F_GETLK, range_of({name}, F_WRLCK, 1));
        if (!holder || holder->l_type == F_UNLCK) return false;
        const Address to = arrival.path.destination.with_port(static_cast<std::uint16_t>(holder->l_len));
        sockaddr_in6 storage = to.to_sockaddr();
        Envelope envelope{group_.secret, arrival};
        clear_padding(envelope);
        std::array pieces{iovec{&envelope, sizeof envelope},
                          iovec{const_cast<std::byte*>(bytes.data()), bytes.size()}};
        const msghdr message{.msg_name = &storage,
                             .msg_namelen = to.sockaddr_size(),
                             .msg_iov = pieces.data(),
                             .msg_iovlen = pieces.size()};
        if (sys::call(SYS_sendmsg, fd(), &message, 0)) return true;
        // The socket was full of other packets, or had an ICMP error to report.
        PacketWriter::use_reserve(fd(), true);
        (void)sys::call(SYS_sendmsg, fd(), &message, 0);  // A lost packet is retransmitted as usual.
        PacketWriter::use_reserve(fd(), false);
        return true;
    }

    void release() override {
        parts_.clear();
        table_.close();
        group_ = {};
        reactor().retire(*this);
    }

private:
    using GsoBatches = PacketQueue::GsoBatches;
    enum class Role : std::uint8_t { own, requests, multicast, rendezvous };

    // Each of the other sockets that the port watches.
    class Part final : public Resource, public Socket {
    public:
        Part(Reactor& reactor, sys::Descriptor descriptor, SharedPort& port, Role role)
            : Socket(reactor, std::move(descriptor)), port_(port), role_(role) {}

        void release() override { reactor().retire(*this); }

    private:
        [[nodiscard]] Events interest() const override { return readable; }

        bool admit() {
            const auto admitted = port_.group_.admit(fd());
            if (!admitted && !would_block(admitted.error())) reactor().pause(*this);
            return admitted.has_value();
        }

        bool service(Events /*ready*/) override {
            if (role_ == Role::rendezvous) return admit();
            const std::optional<std::size_t> bytes = port_.receive(fd(), role_);
            if (bytes && role_ != Role::requests) reactor().note_input(*this, *bytes);
            return bytes.has_value();
        }

        SharedPort& port_;
        Role role_;
    };

    Result<struct flock> lock(int command, struct flock range) const {
        WEFT_TRY(sys::call(SYS_fcntl, group_.lock_file.get(), command, &range));
        return range;
    }

    // These two return the GSO batches that the link has no room for.
    GsoBatches write_some(GsoBatches gso_batches, std::size_t& lost) {
        while (!gso_batches.empty() && fd() >= 0) {
            const std::uint16_t flow = gso_batches.front().path.flow_port;
            const auto end = std::ranges::find_if(
                gso_batches, [&](const auto& one) { return one.path.flow_port != flow; });
            const auto sent =
                writer_.write(flow != 0 ? flows_.at(flow).get() : fd(), {gso_batches.begin(), end});
            if (!sent && would_block(sent.error())) return gso_batches;
            for (const auto& left : gso_batches.first(sent.value_or(0)))
                reactor().note_output(left.bytes.size());
            if (!sent) {
                ++lost;
                on_send_error(sent.error(), gso_batches.front());
            }
            gso_batches = gso_batches.subspan(sent.value_or(1));
        }
        return {};
    }

    GsoBatches write(GsoBatches gso_batches, bool urgent, std::size_t& lost) {
        GsoBatches rest = write_some(gso_batches, lost);
        if (rest.size() != gso_batches.size()) refused_since_ = never;
        if (rest.empty()) return rest;
        const Instant now = Clock::now();
        refused_since_ = std::min(refused_since_, now);
        if (!urgent && now - refused_since_ < longest_stall) return rest;
        PacketWriter::use_reserve(fd(), true);
        rest = write_some(rest, lost);
        PacketWriter::use_reserve(fd(), false);
        return rest;
    }

    // GRO may also join packets that are for different processes.
    void deliver(const Arrival& arrival, ByteView packet, Role role) {
        const std::uint8_t addressee = role == Role::multicast ? 0 : slot_for(packet);
        if (addressee == 0 || addressee == slot() || !pass_on(name_of_slot(addressee), arrival, packet))
            events_.on_packet(arrival, packet);
    }

    // Returns how many bytes came, if any datagram did.
    std::optional<std::size_t> receive(int from, Role role) {
        std::size_t bytes = 0;
        table_.set_reading(role == Role::own);
        const auto reads = reader_.read(from, port_);
        for (const PacketReader::Read& read : reads) {
            // GRO keeps a GSO batch together, and one of ours has the IPv4 IDs 0, 1, 2...
            Arrival arrival{.path = read.path};
            ByteView rest = read.bytes;
            bytes += rest.size();
            do {
                const ByteView packet = rest.first(std::min(read.packet_size, rest.size()));
                rest = rest.subspan(packet.size());
                deliver(arrival, packet, role);
                ++arrival.ip_id;
            } while (!rest.empty());
        }
        if (!reads.empty()) events_.on_burst_end();
        table_.set_reading(false);
        return reads.empty() ? std::nullopt : std::optional{bytes};
    }

    [[nodiscard]] Events interest() const override { return readable; }

    bool service(Events /*ready*/) override {
        const auto reads = reader_.read(fd(), source_port_);
        for (const PacketReader::Read& read : reads) {
            Envelope envelope{};
            if (read.bytes.size() < sizeof envelope) continue;
            std::memcpy(&envelope, read.bytes.data(), sizeof envelope);
            if (envelope.secret == group_.secret)
                events_.on_packet(envelope.arrival, read.bytes.subspan(sizeof envelope));
        }
        if (reads.empty()) return take_errors();
        events_.on_burst_end();
        return true;
    }

    bool take_errors() {
        constexpr int most_errors = 64;
        for (int taken = 0; taken < most_errors; ++taken) {
            const auto error = take_icmp_error(fd());
            if (!error) return taken != 0;
            if (error->reason == std::errc::connection_refused) events_.on_port_closed(error->destination);
        }
        return true;
    }

    void on_abandoned() override {
        flows_.clear();
        table_.close();
        group_ = {};
    }

    void on_send_error(std::errc error, const PacketBatch::GsoBatch& gso_batch) {
        if (error == std::errc::no_buffer_space) return;
        // Before Linux 6.11, GSO needs an interface that computes checksums.
        if (error == std::errc::io_error && gso_batch.length > 1) {
            supports_gso_ = false;
            return log::info("the interface to {} cannot segment UDP, so roce.gso is now off",
                             gso_batch.path.destination.to_string());
        }
        if (std::exchange(last_error_, error) == error) return;
        const bool too_long = error == std::errc::message_size ||
                              mtu_to(gso_batch.path.destination).value_or(~0U) < gso_batch.packet_size + 48U;
        log::warn("cannot send a RoCE packet of {} bytes from {} to {}: {}; {}", gso_batch.packet_size,
                  gso_batch.path.source.to_string(), gso_batch.path.destination.to_string(),
                  log::describe(error),
                  too_long ? "lower the QP's path_mtu, or raise the interface's MTU"
                           : "choose a GID index whose address reaches the peer");
    }

    PortGroup group_;
    SlotTable table_{group_};
    std::uint16_t port_;
    std::uint16_t source_port_;
    bool supports_gso_;
    RoceEvents& events_;
    std::vector<Handle<Resource>> parts_;
    std::map<std::uint16_t, sys::Descriptor> flows_;
    PacketReader reader_;
    PacketWriter writer_;
    PacketQueue queue_;
    Instant refused_since_ = never;
    std::errc last_error_{};
};

}  // namespace

Result<Handle<RocePort>> open_shared_port(Reactor& reactor, const RoceSettings& settings,
                                          SlotReservation& reservation, RoceEvents& events) {
    auto group = PortGroup::enter(settings, reservation);
    if (!group) return failure(group.error());
    auto own = open_dual_socket(0, false);
    if (!own) return failure(own.error());
    WEFT_TRY(PacketWriter::prepare(own->get()));
    WEFT_TRY(set_option(own->get(), SOL_SOCKET, SO_RCVBUF, packet_buffer_size));
    const auto local = local_address(own->get());
    if (!local) return failure(local.error());

    SharedPort& port =
        reactor.add<SharedPort>(std::move(*own), local->port, std::move(*group), settings, events);
    Handle<RocePort> handle{&port};
    WEFT_TRY(port.start());
    return handle;
}

}  // namespace weft::transport::sockets
