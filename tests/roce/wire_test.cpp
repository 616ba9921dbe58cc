// Headers, the ICRC and the connection manager, against what Linux's rxe sent and over a lossy network.
#include <gtest/gtest.h>

#include <random>

#include "core/network/vendor.hpp"
#include "roce/attributes.hpp"
#include "roce/cm_manager.hpp"
#include "roce/icrc.hpp"
#include "roce/wire.hpp"
#include "tests/support/segments.hpp"

namespace weft::roce::test {
namespace {

using namespace std::chrono_literals;

constexpr std::array rxe_captures{"bad-rkey", "reject", "rping-ipv4", "rping-ipv6", "write"};

struct Captured {
    Arrival arrival;
    std::vector<std::byte> bytes;
};

std::vector<Captured> rxe(const std::string& name) {
    std::vector<Captured> datagrams;
    weft::test::for_each_segment(CAPTURES "/rxe-" + name + ".pcap", [&](const decode::Segment& udp) {
        const bool ipv4 = udp.source.family == Address::Family::ipv4;
        const std::uint16_t ip_id = ipv4 ? load_be<std::uint16_t>(udp.headers, 4) : 0;
        datagrams.push_back(
            {{{udp.source, udp.destination}, ip_id, true}, {udp.payload.begin(), udp.payload.end()}});
    });
    return datagrams;
}

Packet packet_of(const Captured& captured) {
    return read_datagram(captured.arrival, captured.bytes).value().packet;
}
cm::Message message_of(const Captured& captured) {
    return cm::Message::parse(packet_of(captured).payload).value();
}
Address address(const char* text) { return Address::parse(text).value(); }
std::string text_of(ByteView bytes) { return reinterpret_cast<const char*>(bytes.data()); }

TEST(Wire, EveryPacketOfRxeIsReproducedByteForByte) {
    std::size_t count = 0;
    for (const char* name : rxe_captures) {
        for (const Captured& captured : rxe(name)) {
            SCOPED_TRACE(std::string{name} + " " + std::to_string(++count));
            EXPECT_EQ(check_icrc({captured.arrival.path}, captured.bytes), captured.arrival.ip_id);
            const Packet packet = packet_of(captured);
            const Path& path = captured.arrival.path;
            PacketBatch batch{path.source.port, path.destination.port};
            write_datagram(batch, path, packet, {packet.payload});
            const MutableBytes ours = batch.gso_batches().front().bytes;
            write_icrc(path, captured.arrival.ip_id, ours);
            EXPECT_TRUE(std::ranges::equal(ours, captured.bytes));
        }
    }
    EXPECT_EQ(count, 77U);
}

TEST(Wire, ReadsTheFieldsThatTsharkShows) {
    const auto write = rxe("write");
    const Packet first = packet_of(write.at(3));
    EXPECT_EQ(first.opcode, Opcode::write_first);
    EXPECT_EQ(first.psn, Psn{14130610});
    EXPECT_EQ(first.iova, Iova{0x55b606f8d000});
    EXPECT_EQ(first.key, Key{0x912});
    EXPECT_EQ(first.length, 3501U);
    EXPECT_EQ(packet_of(write.at(6)).payload.size(), 3501U - 3 * 1024);
    EXPECT_EQ(packet_of(write.at(7)).syndrome, Syndrome{});
    EXPECT_EQ(packet_of(rxe("bad-rkey").at(4)).syndrome, Syndrome::of(Nak::access));

    const cm::Message request = message_of(write.at(0));
    EXPECT_EQ(request.service_id, cm::service_id(0x106, 7471));
    EXPECT_EQ(request.qp_number, 0x15U);
    EXPECT_EQ(request.first_psn, 0x9c931bU);
    EXPECT_EQ(request.path_mtu, IBV_MTU_1024);
    EXPECT_EQ(request.ack_timeout, 0x11U);
    EXPECT_EQ(request.retry_count, 7U);
    EXPECT_EQ(request.remote_gid, address("192.0.2.11"));
    EXPECT_EQ(cm::IpHeader::parse(request.private_data()).value().source.to_string(), "192.0.2.12:41082");
    EXPECT_EQ(text_of(request.private_data().subspan(cm::IpHeader::size)), "hello");

    const cm::Message reject = message_of(rxe("reject").at(1));
    EXPECT_EQ(reject.reason, 28U);
    EXPECT_EQ(text_of(reject.private_data()), "rejected");
}

TEST(Wire, EveryCmMessageOfRxeIsReproduced) {
    for (const char* name : rxe_captures) {
        for (const Captured& captured : rxe(name)) {
            const Packet packet = packet_of(captured);
            if (packet.destination_qp != cm_qp_number) continue;
            cm::Message message = message_of(captured);
            std::vector theirs(packet.payload.begin(), packet.payload.end());
            if (message.type == cm::Type::request) {
                store_be<std::uint32_t>(theirs, 24 + 88, 0);  // We leave out the flow label and the rate.
                cm::IpHeader::parse(message.private_data()).value().emit(message.private_storage);
            }
            EXPECT_TRUE(std::ranges::equal(message.emit(), theirs)) << name << static_cast<int>(message.type);
        }
    }
}

TEST(Icrc, NoFlippedBitPassesEvenWithTheIdHidden) {
    Captured captured = rxe("write").at(3);
    const Arrival hidden{captured.arrival.path};
    for (std::size_t bit = 0; bit < 8 * captured.bytes.size(); ++bit) {
        const auto flip = static_cast<std::byte>(1 << bit % 8);
        captured.bytes[bit / 8] ^= flip;
        const bool is_congestion_byte = bit / 8 == 4;
        ASSERT_EQ(check_icrc(hidden, captured.bytes).has_value(), is_congestion_byte) << bit;
        captured.bytes[bit / 8] ^= flip;
    }
    Arrival changed = captured.arrival;
    changed.path.hop_limit = changed.path.traffic_class = 3;
    EXPECT_TRUE(check_icrc(changed, captured.bytes));
    ++changed.ip_id;
    EXPECT_FALSE(check_icrc(changed, captured.bytes));
}

// A receiver on a socket, which hides the IPv4 ID.
struct HiddenIds {
    bool arrives(std::uint16_t id, std::uint16_t port = 50'000) {
        store_be(packet, 0, ++count);
        return arrives_again(id, port);
    }
    bool arrives_again(std::uint16_t id, std::uint16_t port = 50'000) {
        return ids->admit(sender.with_port(port), id, packet, now);
    }
    void damage(std::uint16_t port = 50'000) {
        ids->admit(sender.with_port(port), std::nullopt, packet, now);
    }

    // Damage makes the ICRC imply each ID with a chance of 2^-32, so this measures what gets through.
    [[nodiscard]] std::uint32_t believed_ids(std::uint16_t port = 50'000) const {
        constexpr std::uint32_t step = 16;
        std::uint32_t believed = 0;
        for (std::uint32_t id = 0; id <= 0xffff; id += step) {
            IpIds copy = *ids;
            believed += copy.admit(sender.with_port(port), id, packet, now) ? step : 0;
        }
        return believed;
    }

    static constexpr std::uint32_t one_in_ten_million = 429;
    std::unique_ptr<IpIds> ids = std::make_unique<IpIds>();
    Address sender = address("192.0.2.7");
    std::array<std::byte, 16> packet{};
    std::uint32_t count = 0;
    Instant now = Instant{} + 1h;
};

TEST(Icrc, EveryPacketOfRxePassesWithItsIdHidden) {
    IpIds ids;
    for (const char* name : rxe_captures) {
        for (const Captured& captured : rxe(name))
            EXPECT_TRUE(read_datagram({captured.arrival.path}, captured.bytes, &ids)) << name;
    }
}

TEST(Icrc, DamageThatLooksLikeAnotherIdIsDropped) {
    IpIds ids;
    Captured captured = rxe("write").at(3);
    const auto passes = [&](std::uint16_t id) {
        write_icrc(captured.arrival.path, id, captured.bytes);
        return read_datagram({captured.arrival.path}, captured.bytes, &ids).has_value();
    };
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(passes(0));
    EXPECT_FALSE(passes(0x5a17));
    EXPECT_TRUE(passes(0));
}

TEST(Icrc, GsoSendsPassInAnyOrderAndLeaveFewIdsForDamage) {
    HiddenIds host;
    std::mt19937 random{1};
    for (int i = 0; i < 5000; ++i) {
        ASSERT_TRUE(host.arrives(random() % PacketBatch::max_gso_batch_length));
        if (i > 2000) host.damage();
    }
    host.now += 1h;
    EXPECT_LT(host.believed_ids(), HiddenIds::one_in_ten_million);
}

TEST(Icrc, AHostThatDamagesNothingMayNumberItsPacketsAnyhow) {
    HiddenIds host;
    host.damage();
    host.sender = address("192.0.2.8");
    std::mt19937 random{2};
    for (int i = 0; i < 5000; ++i) ASSERT_TRUE(host.arrives(random(), 50'000 + i % 3));
}

TEST(Icrc, CountersLoseNoSoundPacketAmidDamage) {
    for (const bool for_each_flow : {false, true}) {
        HiddenIds host;
        std::mt19937 random{3};
        std::array<std::uint16_t, 8> counters{};
        std::ranges::generate(counters, std::ref(random));
        for (std::uint32_t i = 0; i < 80'000; ++i) {
            const std::uint32_t flows = 1 + i / 10'000;
            const auto flow = static_cast<std::uint16_t>(random() % flows);
            std::uint16_t& id = counters.at(for_each_flow ? flow : 0);
            if (!for_each_flow && i % 1000 == 0) {  // Linux's counter jumps after a pause.
                host.now += 20s;
                id += random() % 20'000;
            }
            ASSERT_TRUE(host.arrives(++id, 50'000 + flow)) << i;
            for (std::uint32_t run = random() % 4; run != 0; --run, ++id) host.damage(50'000 + flow);
        }
        EXPECT_LT(host.believed_ids(), HiddenIds::one_in_ten_million);
    }
}

TEST(Icrc, NeitherPausesNorNewPortsLetMoreDamageThroughAndAJumpCostsOnePacket) {
    HiddenIds host;
    ASSERT_TRUE(host.arrives(1000));
    for (std::uint16_t port = 1; port <= 10; ++port) {
        host.now += 10min;
        host.damage(port % 2 == 0 ? port : 50'000);
    }
    EXPECT_LT(host.believed_ids(), HiddenIds::one_in_ten_million);
    EXPECT_LT(host.believed_ids(77), HiddenIds::one_in_ten_million);

    EXPECT_FALSE(host.arrives(30'000));
    EXPECT_TRUE(host.arrives(30'001));
    EXPECT_FALSE(host.arrives(40'000));
    EXPECT_FALSE(host.arrives_again(40'000));
    EXPECT_TRUE(host.arrives_again(45'000));
}

TEST(Wire, NamesWhatIsWrongWithADatagram) {
    const Captured sound = rxe("write").at(3);
    const auto verdict = [&](std::size_t size, std::size_t offset, std::uint8_t value) {
        std::vector<std::byte> bytes = sound.bytes;
        bytes.resize(size);
        bytes.at(offset) = std::byte{value};
        if (size >= 16) write_icrc(sound.arrival.path, sound.arrival.ip_id, bytes);
        const auto received = read_datagram(sound.arrival, bytes);
        return received ? "sound" : counter_names.at(static_cast<std::size_t>(received.error()));
    };
    EXPECT_EQ(verdict(64, 2, 0x7f), "sound");  // A limited member of the partition.
    EXPECT_EQ(verdict(64, 3, 0x01), "bad_pkey");
    EXPECT_EQ(verdict(64, 1, 0x01), "bad_header");  // The version.
    EXPECT_EQ(verdict(64, 0, 0x2c), "bad_header");  // A Read on UC.
    for (const std::size_t size : {8, 28, 63, 4132, 5000})
        EXPECT_EQ(verdict(size, 0, 6), "bad_length") << size;
    EXPECT_EQ(verdict(32, 1, 0x30), "bad_length");  // Padding, but no payload.
}

TEST(Wire, ATrainHoldsEqualPacketsForOneQp) {
    PacketBatch batch{1, 2};
    const Path path{address("192.0.2.1"), address("192.0.2.2")};
    std::vector<int> ids;
    for (const auto& [flow, size] : {std::pair{7, 100}, {7, 100}, {7, 40}, {7, 40}, {8, 40}, {8, 60}}) {
        ids.push_back(batch.add(path, flow, size).ip_id);
    }
    EXPECT_EQ(ids, (std::vector{0, 1, 2, 0, 0, 0}));
    EXPECT_EQ(batch.gso_batches().front().packet(2).size(), 40U);
}

TEST(Attributes, TimesAreThoseOfTheManualPage) {
    const std::map<int, Duration> delays{{1, 10us},   {2, 20us},       {3, 30us},     {5, 60us},
                                         {12, 640us}, {31, 491'520us}, {0, 655'360us}};
    for (const auto& [code, delay] : delays) EXPECT_EQ(rnr_delay(static_cast<std::uint8_t>(code)), delay);
    EXPECT_EQ(time_of(14), 67'108'864ns);
    EXPECT_EQ(path_mtu_within(1500), IBV_MTU_1024);
    EXPECT_EQ(path_mtu_within(9000), IBV_MTU_4096);
}

// One host's manager, with one observer that writes down what it is told.
struct Side final : cm::Owner, cm::Observer {
    explicit Side(std::uint8_t number)
        : manager{{.guid = number, .id_prefix = number, .patience = 20s}, *this} {}

    Admission on_request(cm::Id offered, const cm::Message& /*message*/, const Path& /*path*/) override {
        if (!listening) return {.refusal = cm::Reason::invalid_service_id};
        id = offered;
        story += "request ";
        return {this};
    }
    void transmit(const Path& path, const cm::Mad& mad) override { outbox.emplace_back(path, mad); }
    void on_answer(const cm::Message& message) override {
        answer = message;
        story +=
            message.type == cm::Type::reject ? "reject:" + std::to_string(message.reason) + " " : "reply ";
    }
    void on_established() override { story += "established "; }
    void on_no_answer() override { story += "no_answer "; }
    void on_disconnected() override { story += "disconnected "; }
    void on_quiet() override { story += "quiet "; }

    cm::Manager manager;
    bool listening = true;
    cm::Id id{};
    cm::Message answer;
    std::string story;
    std::vector<std::pair<Path, cm::Mad>> outbox;
};

struct Hosts {
    void connect(cm::Type type = cm::Type::request, std::uint32_t qp_number = 0) {
        a.id =
            a.manager.connect(path, {.type = type, .qp_number = qp_number, .path_mtu = IBV_MTU_1024}, a, now);
    }

    void establish(std::uint32_t client_qp, std::uint32_t server_qp) {
        connect(cm::Type::request, client_qp);
        run(10ms);
        b.manager.accept(b.id, {.qp_number = server_qp}, now);
        run(10ms);
        a.manager.confirm(a.id);
        run(10ms);
    }

    // Whatever is not lost arrives twice.
    void run(Duration time) {
        for (const Instant end = now + time; now < end; now += 10ms) {
            for (auto [from, to] : {std::pair{&a, &b}, {&b, &a}}) {
                from->manager.on_timer(now);
                for (const auto& [route, mad] : std::exchange(from->outbox, {})) {
                    if (random() % 100 < loss) continue;
                    to->manager.on_message(route, cm::Message::parse(mad).value(), now);
                    to->manager.on_message(route, cm::Message::parse(mad).value(), now);
                }
            }
        }
    }

    Path path{address("192.0.2.1"), address("192.0.2.2")};
    Side a{1};
    Side b{2};
    Instant now;
    unsigned loss = 0;
    std::mt19937 random{1};
};

TEST(ConnectionManager, EachEventComesOnceDespiteLossAndRepeats) {
    for (unsigned seed = 0; seed < 40; ++seed) {
        Hosts hosts{.loss = 20, .random = std::mt19937{seed}};
        auto& [path, a, b, now, loss, random] = hosts;
        hosts.connect();
        while (b.story.empty()) hosts.run(10ms);
        ASSERT_TRUE(b.manager.accept(b.id, {.qp_number = 77}, now));
        while (a.story.empty()) hosts.run(10ms);
        EXPECT_EQ(a.answer.qp_number, 77U);
        ASSERT_TRUE(a.manager.confirm(a.id));
        if (seed % 2 == 0) hosts.run(1s);
        EXPECT_TRUE(a.manager.disconnect(a.id, now));
        if (seed % 3 == 0) b.manager.disconnect(b.id, now);
        hosts.run(6s);
        EXPECT_EQ(a.story, "reply disconnected quiet ") << seed;
        EXPECT_EQ(b.story, "request established disconnected quiet ") << seed;
        a.manager.release(a.id, now);
        b.manager.release(b.id, now);
        a.manager.on_timer(now + 2min);
        b.manager.on_timer(now + 2min);
        EXPECT_EQ(a.manager.exchange_count() + b.manager.exchange_count(), 0U);
    }
}

TEST(ConnectionManager, ALostRejectIsRepeatedAfterItsIdIsGone) {
    Hosts hosts;
    hosts.connect();
    hosts.run(10ms);
    hosts.b.manager.reject(hosts.b.id, std::as_bytes(std::span{"busy"}), hosts.now);
    hosts.b.manager.release(hosts.b.id, hosts.now);
    hosts.b.outbox.clear();
    hosts.run(1s);
    EXPECT_EQ(hosts.a.story + hosts.b.story, "reject:28 request ");
    EXPECT_EQ(text_of(hosts.a.answer.private_data()), "busy");
}

TEST(ConnectionManager, TellsSilenceFromRefusalAndFromSlowness) {
    Hosts silent{.loss = 100};
    silent.connect();
    silent.run(19s);
    EXPECT_EQ(silent.a.story, "");
    silent.run(2s);
    EXPECT_EQ(silent.a.story, "no_answer ");

    Hosts closed;
    closed.b.listening = false;
    closed.connect();
    closed.run(1s);
    EXPECT_EQ(closed.a.story, "reject:8 ");

    Hosts slow;
    slow.connect();
    slow.run(60s);
    EXPECT_EQ(slow.a.story, "");
    slow.a.manager.release(slow.a.id, slow.now);
    slow.run(1s);
    EXPECT_EQ(slow.b.story, "request reject:4 ");
}

TEST(ConnectionManager, AServerThatWeAreConnectedToGetsAMomentToListenAgain) {
    for (const bool listens_again : {true, false}) {
        Hosts hosts;
        hosts.connect();
        hosts.run(10ms);
        hosts.b.manager.accept(hosts.b.id, {}, hosts.now);
        hosts.run(10ms);
        hosts.a.manager.confirm(hosts.a.id);
        hosts.b.listening = false;
        hosts.connect();
        hosts.run(500ms);
        hosts.b.listening = listens_again;
        hosts.run(1s);
        EXPECT_EQ(hosts.a.story, listens_again ? "reply " : "reply reject:8 ");
        EXPECT_EQ(hosts.b.story, listens_again ? "request established request " : "request established ");
    }
}

TEST(ConnectionManager, ALookupIsAnsweredOnce) {
    Hosts hosts;
    hosts.connect(cm::Type::lookup_request);
    hosts.run(10ms);
    hosts.b.manager.accept(hosts.b.id, {.qp_number = 9, .qkey = 0x1234567}, hosts.now);
    hosts.b.outbox.clear();
    hosts.run(5s);
    EXPECT_EQ(hosts.a.story + hosts.b.story, "reply request ");
    EXPECT_EQ(hosts.a.answer.qkey, 0x1234567U);
}

TEST(ConnectionManager, OnlyThePeerCanEndAConnection) {
    Hosts hosts;
    hosts.connect();
    hosts.run(10ms);
    hosts.b.manager.accept(hosts.b.id, {}, hosts.now);
    const cm::Message request{.type = cm::Type::disconnect_request,
                              .local_id = static_cast<std::uint32_t>(hosts.a.id),
                              .remote_id = static_cast<std::uint32_t>(hosts.b.id)};
    hosts.b.manager.on_message({address("192.0.2.3"), hosts.path.destination}, request, hosts.now);
    EXPECT_EQ(hosts.b.story, "request ");
    hosts.b.manager.on_message(hosts.path, request, hosts.now);
    EXPECT_EQ(hosts.b.story, "request established disconnected ");
}

TEST(ConnectionManager, ADisconnectRequestMustNameOurQp) {
    for (const bool to_server : {true, false}) {
        Hosts hosts;
        hosts.establish(31, 32);
        Side& to = to_server ? hosts.b : hosts.a;
        const Path path = to_server ? hosts.path : hosts.path.reversed();
        cm::Message request{.type = cm::Type::disconnect_request,
                            .local_id = static_cast<std::uint32_t>(to_server ? hosts.a.id : hosts.b.id),
                            .remote_id = static_cast<std::uint32_t>(to.id),
                            .qp_number = to_server ? 31U : 32U};
        to.story.clear();
        to.manager.on_message(path, request, hosts.now);
        EXPECT_TRUE(to.story.empty() && to.outbox.empty());
        request.qp_number = to_server ? 32 : 31;
        to.manager.on_message(path, request, hosts.now);
        EXPECT_EQ(to.story, "disconnected ");
    }
}

TEST(ConnectionManager, ARequestFromAQpThatIsStillConnectedIsStaleAndEndsTheOldConnection) {
    Hosts hosts;
    hosts.establish(31, 32);
    hosts.connect(cm::Type::request, 31);
    hosts.run(100ms);
    EXPECT_EQ(hosts.a.story, "reply reject:10 disconnected ");
    EXPECT_EQ(hosts.b.story, "request established disconnected ");
    hosts.b.story.clear();
    hosts.establish(31, 32);
    EXPECT_EQ(hosts.b.story, "request established ");
}

TEST(ConnectionManager, SoIsAReply) {
    Hosts hosts;
    hosts.establish(31, 32);
    hosts.establish(33, 32);
    hosts.run(1s);
    EXPECT_EQ(hosts.a.story, "reply disconnected reject:10 ");
    EXPECT_EQ(hosts.b.story, "request established request reject:10 disconnected ");
}

TEST(ConnectionManager, TheSameQpNumberOfAnotherDeviceOrOfAnotherWeftProcessIsNotStale) {
    Hosts hosts;
    std::uint32_t id = 0;
    const auto is_admitted = [&](std::uint64_t guid, std::uint16_t port) {
        hosts.b.story.clear();
        hosts.b.manager.on_message({hosts.path.source.with_port(port), hosts.path.destination},
                                   {.local_id = ++id,
                                    .guid = guid,
                                    .qp_number = 31,
                                    .path_mtu = IBV_MTU_1024,
                                    .local_gid = hosts.path.source,
                                    .remote_gid = hosts.path.destination},
                                   hosts.now);
        return hosts.b.story == "request ";
    };
    EXPECT_TRUE(is_admitted(7, 1000));
    EXPECT_TRUE(is_admitted(8, 1000));
    EXPECT_FALSE(is_admitted(8, 1001));
    EXPECT_TRUE(is_admitted(guid_from(9), 1000));
    EXPECT_TRUE(is_admitted(guid_from(9), 1001));
    EXPECT_FALSE(is_admitted(guid_from(9), 1001));
}

TEST(ConnectionManager, AFloodOfRejectedRequestsTakesBoundedMemory) {
    Hosts hosts;
    Side& b = hosts.b;
    for (std::uint32_t id = 1; id <= 6000; ++id) {
        b.manager.on_message(hosts.path, {.type = cm::Type::lookup_request, .local_id = id}, hosts.now);
        b.manager.release(b.id, hosts.now);
    }
    EXPECT_EQ(b.manager.exchange_count(), 4096U);
}

}  // namespace
}  // namespace weft::roce::test
