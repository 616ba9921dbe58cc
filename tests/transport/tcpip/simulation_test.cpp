// Two stacks in virtual time, over a network that loses, reorders, repeats and corrupts as a seed decides.
// TCPIP_SEED=N runs that one schedule.
#include <cstdlib>
#include <random>
#include <set>

#include "core/network/checksum.hpp"
#include "tests/transport/tcpip/support.hpp"
#include "transport/tcpip/secrets.hpp"

namespace weft::tcpip::test {
namespace {

constexpr std::uint16_t client_port = 50'000;
constexpr std::uint16_t server_port = 7174;

class Dice {
public:
    explicit Dice(std::uint64_t seed) : engine_(seed) {}
    std::size_t between(std::size_t low, std::size_t high) { return low + engine_() % (high - low + 1); }
    bool percent(std::size_t chance) { return engine_() % 100 < chance; }
    std::size_t one_of(std::initializer_list<std::size_t> choices) {
        return std::data(choices)[engine_() % choices.size()];
    }

private:
    std::mt19937_64 engine_;
};

struct Weather {  // Chances are in percent.
    std::size_t loss = 0;
    std::size_t reordering = 0;
    std::size_t duplication = 0;
    std::size_t corruption = 0;
    std::size_t no_buffer = 0;
    std::chrono::microseconds latency{20};
};

const Bytes& noise() {
    static const Bytes bytes = [] {
        Dice dice{0};
        Bytes made(std::size_t{4} << 20);
        for (std::size_t i = 0; i < made.size(); i += 4) {
            store_be(made, i, static_cast<std::uint32_t>(dice.between(0, 0xffff'ffff)));
        }
        return made;
    }();
    return bytes;
}

bool same(ByteView a, ByteView b) {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

struct Network;

struct Host : Link, User {
    Host(Network& network, const Config& config) : network(network), stack(config, *this) {}

    bool ready() override;
    void send(const Packet& packet) override;
    void segment_as_a_card(const Packet& packet);
    void put_on_wire(Bytes frame);
    void act();
    [[nodiscard]] Instant now() const;

    Network& network;
    Stack stack;
    Host* peer = nullptr;
    Duration clock_offset{};

    ByteView to_send;
    std::size_t max_frame = 1400;
    std::size_t written = 0;
    bool released = false;

    Seq first;
    std::set<std::size_t> segment_starts;  // The stream offsets where a segment may begin.
    std::size_t misaligned = 0;
    bool wrapped = false;
};

struct Network {
    Network(std::uint64_t seed, const Weather& weather, const Config& client_config,
            const Config& server_config)
        : dice(seed), weather(weather), client(*this, client_config), server(*this, server_config) {
        client.peer = &server;
        server.peer = &client;
    }

    void connect() {
        server.stack.tcp().listen(server_port, {}, server);
        client.connection =
            *client.stack.tcp().connect({client_port, {host_ip(2), server_port}}, {}, client, client.now());
    }

    // Runs until both ends have forgotten the connection.
    bool run() {
        for (int steps = 0; steps < 2'000'000; ++steps) {
            Instant next = in_transit.empty() ? never : in_transit.begin()->first;
            for (Host* host : {&client, &server}) {
                host->stack.advance(host->now());
                host->act();
                if (host->stack.has_backlog()) next = std::min(next, now + 5us);
                if (host->stack.deadline() != never)
                    next = std::min(next, host->stack.deadline() - host->clock_offset);
            }
            if (!in_transit.empty()) next = std::min(next, in_transit.begin()->first);
            if (next == never)
                return client.stack.tcp().connections().empty() && server.stack.tcp().connections().empty();
            now = std::max(now, next);
            while (!in_transit.empty() && in_transit.begin()->first <= now) {
                const auto arrival = in_transit.extract(in_transit.begin());
                const auto& [host, frame] = arrival.mapped();
                host->stack.receive(frame, false, host->now());
            }
        }
        return false;
    }

    Dice dice;
    Weather weather;
    Instant now{1h};
    Instant finished;
    std::multimap<Instant, std::pair<Host*, Bytes>> in_transit;
    FrameBatch batch;
    Host client;
    Host server;
};

Instant Host::now() const { return network.now + clock_offset; }

bool Host::ready() { return !network.dice.percent(network.weather.no_buffer); }

void Host::send(const Packet& packet) {
    if (packet.segment_size != 0) return segment_as_a_card(packet);
    Bytes frame = flatten(packet);
    if (packet.unfinished == Packet::Unfinished::tcp) {
        const MutableBytes upper = MutableBytes{frame}.subspan(upper_offset);
        store_be(upper, TcpHeader::checksum_offset, Checksum{}.add(upper).field());
    }
    put_on_wire(std::move(frame));
}

void Host::segment_as_a_card(const Packet& packet) {
    EXPECT_LE(packet.payload.size(), stack.config().offloads.segmentation);
    const Bytes whole = flatten(packet);
    for (std::size_t done = 0; done < packet.payload.size(); done += packet.segment_size) {
        const std::size_t size = std::min(packet.segment_size, packet.payload.size() - done);
        Bytes frame =
            flatten({packet.headers, {ByteView{whole}.subspan(packet.headers.size() + done, size)}});
        const MutableBytes ip = MutableBytes{frame}.subspan(ip_offset);
        const MutableBytes upper = MutableBytes{frame}.subspan(upper_offset);
        Ipv4Header header = Ipv4Header::parse(ip).value_or(Ipv4Header{});
        header.total_length = ip.size();
        header.emit(ip);
        store_be(upper, 4, static_cast<std::uint32_t>(load_be<std::uint32_t>(upper, 4) + done));
        store_be(upper, TcpHeader::checksum_offset,
                 Checksum::of_pseudo_header({}, {}, 0, upper.size()).add(upper).field());
        put_on_wire(std::move(frame));
    }
}

void Host::put_on_wire(Bytes frame) {
    EXPECT_LE(frame.size(), ip_offset + stack.config().mtu);
    if (const auto segment = segment_in(frame)) {
        if (segment->syn) first = segment->seq + 1;
        if (!segment->data.empty()) {
            misaligned += segment_starts.contains(segment->seq - first) ? 0 : 1;
            wrapped = wrapped || segment->seq.value < first.value;
        }
    }

    Dice& dice = network.dice;
    const Weather& weather = network.weather;
    // ARP has no checksum, and leaves corruption to Ethernet's.
    if (frame.size() > upper_offset + 8 && dice.percent(weather.corruption)) {
        frame[dice.between(0, frame.size() - 1)] ^= std::byte{0x10};
    }
    for (int copies = dice.percent(weather.duplication) ? 2 : 1; copies > 0; --copies) {
        if (dice.percent(weather.loss)) continue;
        const std::size_t delay = dice.percent(weather.reordering) ? dice.one_of({2, 2, 3, 10, 300}) : 1;
        network.in_transit.insert({network.now + weather.latency * delay, {peer, frame}});
    }
}

// Writes its bytes as frames of random sizes. Closes once it has also received all of the peer's.
void Host::act() {
    if (!connected || released) return;
    FrameBatch& batch = network.batch;
    while (written < to_send.size() && !connection->busy()) {
        batch.clear();
        const bool uniform = network.dice.percent(50);
        for (auto frames = network.dice.one_of({1, 5, 2000});
             frames > 0 && batch.has_room() && written < to_send.size(); --frames) {
            const std::size_t wanted = uniform ? max_frame : network.dice.between(1, max_frame);
            const std::size_t size = std::min(wanted, to_send.size() - written);
            for (std::size_t cut = 0; cut < size; cut += connection->mss())
                segment_starts.insert(written + cut);
            batch.borrow(to_send.subspan(written, size));
            batch.end_frame();
            written += size;
        }
        connection->write(batch, now());
    }
    if (closed || (written == to_send.size() && received.size() == peer->to_send.size())) {
        connection->close(now());
        released = true;
        network.finished = network.now;
    }
}

Config random_config(Dice& dice, std::uint8_t number) {
    Config config = host_config(number);
    config.secret[1] = static_cast<unsigned char>(dice.between(0, 255));
    config.mtu = dice.one_of({576, 1500, 1500, 9000});
    config.window = dice.one_of({32'768, 100'001, 262'144});
    config.timeout = 120s;
    config.window_scaling = dice.percent(80);
    config.timestamps = dice.percent(70);
    config.sack = dice.percent(70);
    config.offloads.checksum = dice.percent(30);
    if (config.offloads.checksum && dice.percent(60)) config.offloads.segmentation = 60'000;
    return config;
}

// Sets the host's clock so that its sequence numbers start just below 2^32.
void arrange_wrap(Host& host, std::uint16_t port, Endpoint remote, std::size_t distance) {
    const Seq natural = initial_sequence(host.stack.config(), port, remote, host.now());
    host.clock_offset = 4us * (Seq{} - distance - natural);
}

struct Tally {
    std::size_t wraps = 0;
    std::uint64_t retransmissions = 0;
    std::uint64_t timeouts = 0;
    std::uint64_t bad_checksums = 0;
};

void run_schedule(std::uint64_t seed, Tally& tally) {
    Dice dice{seed};
    const Weather weather{.loss = dice.one_of({0, 1, 5, 15}),
                          .reordering = dice.one_of({0, 2, 30}),
                          .duplication = dice.one_of({0, 2, 20}),
                          .corruption = dice.one_of({0, 0, 2}),
                          .no_buffer = dice.one_of({0, 0, 50}),
                          .latency = std::chrono::microseconds(dice.one_of({2, 50, 3000}))};
    const Config client_config = random_config(dice, 1);
    Network network{seed, weather, client_config, random_config(dice, 2)};
    for (Host* host : {&network.client, &network.server}) {
        const std::size_t size = dice.percent(3) ? 1'200'000 : dice.one_of({0, 1, 3000, 40'000, 150'000});
        host->to_send = ByteView{noise()}.subspan(dice.between(0, 500'000), size);
        host->max_frame = dice.one_of({100, 500, 1400, 20'000});
    }
    if (dice.percent(60)) {
        arrange_wrap(network.client, client_port, {host_ip(2), server_port}, dice.between(0, 30'000));
        arrange_wrap(network.server, server_port, {host_ip(1), client_port}, dice.between(0, 30'000));
    }

    network.connect();
    ASSERT_TRUE(network.run()) << "the connection never ended";
    for (const Host* host : {&network.client, &network.server}) {
        EXPECT_TRUE(host->connected);
        EXPECT_TRUE(same(host->received, host->peer->to_send))
            << host->received.size() << " of " << host->peer->to_send.size() << " bytes arrived";
        EXPECT_EQ(host->closed.value_or(std::errc{}), std::errc{});
        EXPECT_EQ(host->misaligned, 0U);
        tally.wraps += host->wrapped ? 1 : 0;
        tally.retransmissions += host->stack.counters().retransmissions;
        tally.timeouts += host->stack.counters().timeouts;
        tally.bad_checksums += host->stack.counters().bad_checksums;
    }
}

TEST(Simulation, EveryScheduleDeliversBothStreamsInAlignedSegmentsAndEnds) {
    Tally tally;
    if (const char* seed = std::getenv("TCPIP_SEED")) {
        return run_schedule(std::strtoull(seed, nullptr, 10), tally);
    }
    for (std::uint64_t seed = 1; seed <= 1000; ++seed) {
        run_schedule(seed, tally);
        ASSERT_FALSE(HasFailure()) << "to run this schedule alone, set TCPIP_SEED=" << seed;
    }
    // The schedules did what they are for.
    EXPECT_GT(tally.wraps, 200U);
    EXPECT_GT(tally.retransmissions, 5000U);
    EXPECT_GT(tally.timeouts, 20U);
    EXPECT_GT(tally.bad_checksums, 200U);
}

TEST(Simulation, ACleanNetworkSeesNoRetransmission) {
    Network network{1, {}, host_config(1), host_config(2)};
    network.client.to_send = network.server.to_send = noise();
    network.connect();
    ASSERT_TRUE(network.run());
    EXPECT_TRUE(same(network.server.received, noise()));
    EXPECT_GT(network.client.drained, 0);
    EXPECT_EQ(network.client.stack.counters().retransmissions, 0U);
}

TEST(Simulation, HeavyLossIsRepairedWithoutWaitingForTheTimer) {
    for (const bool sack : {true, false}) {
        Config config = host_config(1);
        config.sack = config.timestamps = sack;
        Network network{7, {.loss = 5}, config, host_config(2)};
        network.client.to_send = noise();
        network.connect();
        ASSERT_TRUE(network.run());
        EXPECT_TRUE(same(network.server.received, noise()));
        const std::size_t segments = noise().size() / 1000;
        EXPECT_LT(network.client.stack.counters().retransmissions, segments / 10) << "SACK: " << sack;
        EXPECT_LT(network.client.stack.counters().timeouts, 3U) << "SACK: " << sack;
    }
}

TEST(Simulation, TotalLossEndsBothSidesInBoundedTime) {
    Network network{1, {}, host_config(1), host_config(2)};
    network.client.to_send = noise();
    const Instant start = network.now;
    network.server.after_receiving = [&] {
        network.weather.loss = network.server.received.size() > 100'000 ? 100 : 0;
    };
    network.connect();
    ASSERT_TRUE(network.run());
    EXPECT_EQ(network.client.closed, std::errc::timed_out);  // The client had data to send.
    EXPECT_EQ(network.server.closed, std::errc::timed_out);  // The server only listened.
    EXPECT_GE(network.finished - start, 30s);
    EXPECT_LT(network.finished - start, 31s);
}

}  // namespace
}  // namespace weft::tcpip::test
