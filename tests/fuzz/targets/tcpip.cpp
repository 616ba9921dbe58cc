// Two TCP/IP stacks in memory. Between them, frames are lost, repeated, reordered and changed, and get right
// checksums again. As long as none was changed, each stream must arrive intact.
#include <deque>
#include <list>

#include "core/network/checksum.hpp"
#include "tests/fuzz/target.hpp"
#include "transport/tcpip/stack.hpp"

namespace weft::fuzz {
namespace {

using tcpip::EthernetHeader;

constexpr std::uint16_t service_port = 7174;

constexpr Ip ip_of(std::uint32_t host) { return Ip{0xc000'0200 + host}; }

// The stream's period is prime, so a byte in the wrong place shows.
ByteView stream_from(std::uint64_t position, std::size_t size) {
    constexpr std::size_t period = 251;
    static const Bytes pattern = [] {
        Bytes bytes(FrameBatch::max_frame_size + period);
        for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % period);
        return bytes;
    }();
    return ByteView{pattern}.subspan(position % period, size);
}

// TCP's and UDP's checksums are left to the card.
void mend_checksums(MutableBytes frame) {
    if (frame.size() < EthernetHeader::size) return;
    const MutableBytes packet = frame.subspan(EthernetHeader::size);
    const auto header = Ipv4Header::parse(packet);
    if (!header || header->total_length > packet.size()) return;
    const auto mend = [](MutableBytes bytes, std::size_t field) {
        if (bytes.size() < field + 2) return;
        store_be<std::uint16_t>(bytes, field, 0);
        store_be(bytes, field, Checksum{}.add(bytes).field());
    };
    mend(packet.first(header->header_length), 10);
    if (header->protocol == Ipv4Header::icmp)
        mend(packet.first(header->total_length).subspan(header->header_length), 2);
}

struct TcpUser final : transport::StreamEvents {
    explicit TcpUser(const bool& changed) : frames_were_changed(changed) {}

    void on_connected() override { is_open = true; }
    void on_received(ByteView bytes) override {
        require(!has_ended, "nothing follows the last event");
        for (Input rest{bytes}; !rest.empty() && !frames_were_changed;) {
            const ByteView part = rest.take(FrameBatch::max_frame_size);
            require(std::memcmp(part.data(), stream_from(received, part.size()).data(), part.size()) == 0,
                    "a stream arrives intact");
            received += part.size();
        }
    }
    void on_drained() override {}
    void on_closed(std::errc /*reason*/) override {
        require(!std::exchange(has_ended, true), "it ends once");
    }

    const bool& frames_were_changed;
    std::shared_ptr<tcpip::Connection> connection;
    std::uint64_t written = 0;
    std::uint64_t received = 0;
    bool is_open = false;
    bool has_ended = false;
};

struct TcpWorld {
    Instant now{std::chrono::hours{1}};
    bool frames_were_changed = false;
};

class TcpHost final : tcpip::Link, tcpip::Listener, tcpip::UdpEvents {
public:
    TcpHost(std::uint8_t number, Input& input, TcpWorld& world)
        : world_(world),
          stack_({.mac = {std::byte{2}, {}, {}, {}, {}, std::byte{number}},
                  .address = ip_of(number),
                  .mtu = input.one_of<std::size_t>({1500, 576, 9000}),
                  .secret = {number},
                  .window = input.one_of<std::size_t>({16'384, 131'072}),
                  .max_connections = 6,
                  .window_scaling = !input.flag(),
                  .timestamps = !input.flag(),
                  .sack = !input.flag()},
                 *this) {
        stack_.tcp().listen(service_port, {}, *this);
        stack_.udp().bind(service_port, *this);
    }

    void step(Input& input, TcpHost& peer) {
        switch (input.below(10)) {
            case 0: open(input, peer); break;
            case 1: use(input); break;
            case 2:
            case 3:
                for (; !peer.sent_.empty(); peer.sent_.pop_front())
                    stack_.receive(peer.sent_.front(), false, world_.now);
                break;
            case 4:
            case 5: meddle(input, peer.sent_); break;
            case 6: world_.now += std::chrono::microseconds{input.below(65'536)}; break;
            case 7: is_ready_ = !input.flag(); break;
            case 8: make_up(input, peer); break;
            default:
                if (stack_.deadline() != never) world_.now = std::max(world_.now, stack_.deadline());
        }
        stack_.advance(world_.now);
    }

private:
    bool ready() override { return is_ready_ && sent_.size() < 64; }

    void send(const tcpip::Packet& packet) override {
        require(packet.size() <= EthernetHeader::size + stack_.config().mtu, "a frame fits the MTU");
        if (sent_.size() >= 128) return;
        Bytes& frame = sent_.emplace_back(packet.size());
        copy_bytes(frame, packet.headers);
        packet.payload.copy_to(MutableBytes{frame}.subspan(packet.headers.size()));
    }

    void on_accepted(std::shared_ptr<tcpip::Connection> connection) override {
        TcpUser& user = users_.emplace_back(world_.frames_were_changed);
        connection->set_events(&user);
        user.connection = std::move(connection);
        user.is_open = true;
    }

    void on_datagram(const tcpip::Datagram& datagram) override { (void)Checksum{}.add(datagram.data); }
    void on_unreachable(const tcpip::Endpoint& /*remote*/) override {}

    void open(Input& input, const TcpHost& peer) {
        const Ip own = stack_.config().address;
        const tcpip::Endpoint to{
            input.seldom() ? input.one_of({own, ip_of(3)}) : peer.stack_.config().address,
            input.around(service_port)};
        if (input.seldom())
            return (void)stack_.udp().send({service_port, to}, {stream_from(0, 20)}, world_.now);
        TcpUser& user = users_.emplace_back(world_.frames_were_changed);
        const auto connection = stack_.tcp().connect({next_port_++, to}, {}, user, world_.now);
        if (!connection) return users_.pop_back();
        user.connection = *connection;
    }

    // A user is freed once it has closed its connection, so ASan sees any later event.
    void use(Input& input) {
        if (users_.empty()) return;
        const auto user = std::next(users_.begin(), input.below(users_.size()));
        const unsigned choice = input.below(8);
        if (choice < 6) return write(*user, input);
        choice == 6 ? user->connection->close(world_.now) : user->connection->abort(world_.now);
        users_.erase(user);
    }

    void write(TcpUser& user, Input& input) const {
        if (!user.is_open || user.has_ended || user.connection->busy()) return;
        static FrameBatch batch;
        batch.clear();
        for (unsigned count = 1 + input.below(8); count > 0; --count) {
            const std::size_t size = input.one_of<std::size_t>({100, 1, user.connection->mss(), 5000});
            batch.borrow(stream_from(user.written, size));
            batch.end_frame();
            user.written += size;
        }
        user.connection->write(batch, world_.now);
    }

    void meddle(Input& input, std::deque<Bytes>& frames) {
        if (frames.empty()) return;
        const auto chosen = frames.begin() + input.below(frames.size());
        Bytes frame = *chosen;
        if (!input.flag()) frames.erase(chosen);
        const unsigned fate = input.below(4);
        if (fate == 1) return;
        if (fate != 2) return stack_.receive(frame, false, world_.now);
        input.damage(frame, 94);
        receive_changed(frame, input);
    }

    // Makes up any bytes under an IP header, or an ICMP message that quotes one of our frames.
    void make_up(Input& input, const TcpHost& peer) {
        constexpr std::size_t headers = EthernetHeader::size + Ipv4Header::size;
        const std::uint8_t protocol = input.one_of({Ipv4Header::icmp, Ipv4Header::tcp, Ipv4Header::udp});
        Bytes frame(headers);
        for (const std::byte byte : input.take(input.around<std::uint8_t>(8))) frame.push_back(byte);
        if (!sent_.empty() && input.flag())
            frame.insert(frame.end(), sent_.back().begin() + EthernetHeader::size, sent_.back().end());
        frame.shrink_to_fit();
        EthernetHeader{stack_.config().mac, peer.stack_.config().mac, EthernetHeader::ipv4}.emit(frame);
        Ipv4Header{.source = peer.stack_.config().address,
                   .destination = stack_.config().address,
                   .protocol = protocol,
                   .total_length = frame.size() - EthernetHeader::size}
            .emit(MutableBytes{frame}.subspan(EthernetHeader::size));
        receive_changed(frame, input);
    }

    void receive_changed(Bytes& frame, Input& input) {
        world_.frames_were_changed = true;
        const bool mended = !input.seldom();
        if (mended) mend_checksums(frame);
        stack_.receive(frame, mended, world_.now);
    }

    TcpWorld& world_;
    std::deque<Bytes> sent_;
    tcpip::Stack stack_;
    std::list<TcpUser> users_;
    std::uint16_t next_port_ = 40'000;
    bool is_ready_ = true;
};

void run_tcpip(Input& input) {
    TcpWorld world;
    TcpHost a{1, input, world};
    TcpHost b{2, input, world};
    while (!input.empty()) {
        const bool is_b = input.flag();
        (is_b ? b : a).step(input, is_b ? a : b);
    }
}

const Registration tcp_ip{"tcpip", run_tcpip};

}  // namespace
}  // namespace weft::fuzz
