// RoCE's headers, ICRC and CM messages, against what Linux's rxe sent and against damaged packets.
#include <gtest/gtest.h>

#include <random>

#include "roce/attributes.hpp"
#include "roce/cm_message.hpp"
#include "roce/icrc.hpp"
#include "roce/wire.hpp"
#include "tests/roce/text.hpp"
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

TEST(Wire, AGsoBatchHoldsEqualPacketsForOneQp) {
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

}  // namespace
}  // namespace weft::roce::test
