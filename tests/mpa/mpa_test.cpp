// MPA: framing, markers, the set-up frames and what they settle.
#include <thread>

#include "mpa/crc32c.hpp"
#include "mpa/negotiation.hpp"
#include "mpa/port_mapper.hpp"
#include "tests/mpa/frames.hpp"

namespace weft::test {
namespace {

using namespace mpa;
using Kind = SetupFrame::Kind;

constexpr Framing marked{.crc = true, .markers = true};

Bytes send_of_24_zeros(std::string_view msn) {
    return join(hex("4143 00000000 00000000"), join(hex(msn), Bytes(4 + 24)));
}

TEST(Markers, TheFirstFpduIsThatOfRfc5044Figure5) {
    Framer framer{marked};
    const Bytes ulpdu = send_of_24_zeros("00000001");
    EXPECT_EQ(frame(framer, ulpdu), join(hex("00000000 002a"), join(ulpdu, hex("52239983"))));
}

TEST(Markers, TheSecondFpduIsThatOfRfc5044Figure6) {
    Framer framer{marked};
    ASSERT_EQ(frame(framer, Bytes(482)).size(), 492);
    EXPECT_EQ(frame(framer, send_of_24_zeros("00000002")),
              join(hex("002a 4143 00000000 00000000 00000002 00000000 00000014"),
                   join(Bytes(24), hex("84925898"))));
}

TEST(Markers, OneBetweenFpdusIsZeroAndBelongsToTheSecond) {
    Framer framer{marked};
    ASSERT_EQ(frame(framer, Bytes(502)).size(), 512);
    const Bytes second = frame(framer, Bytes(600));
    EXPECT_EQ(load_be<std::uint32_t>(second, 0), 0);
    EXPECT_EQ(load_be<std::uint32_t>(second, 512), 508)
        << "it points to the length field, not to the marker before";
    EXPECT_EQ(to_bytes(Crc32c{}.add(std::span{second}.first(second.size() - 4)).field()),
              to_bytes(std::span{second}.last(4)));
}

TEST(Markers, AWrongPointerIsAnErrorButReservedBitsAreNot) {
    constexpr Framing unchecked{.crc = false, .markers = true};
    for (const auto& [at, bits, good] :
         {std::tuple{515, 4, false}, {515, 3, true}, {512, 0xff, true}, {3, 4, false}}) {
        Framer framer{unchecked};
        Bytes fpdu = frame(framer, Bytes(600));
        fpdu[at] ^= static_cast<std::byte>(bits);
        Deframer deframer{unchecked};
        const auto result = deframe(deframer, fpdu);
        ASSERT_EQ(result.has_value(), good) << at;
        EXPECT_TRUE(good || result.error() == FramingError::bad_marker);
    }
}

TEST(Framing, PadsWithZerosAndSendsTheCrcFieldEvenWhenOff) {
    Framer framer{{.crc = false}};
    EXPECT_EQ(frame(framer, hex("ff")), hex("0001 ff 00 00000000"));
    EXPECT_EQ(frame(framer, hex("ffff")), hex("0002 ffff 00000000"));
    EXPECT_EQ(frame(framer, hex("ffffff")), hex("0003 ffffff 000000 00000000"));
}

TEST(Framing, AnyChangedBitFailsTheCrcUnlessItIsOff) {
    Framer framer{{}};
    const Bytes fpdu = frame(framer, random_bytes(21));
    for (std::size_t bit = 16; bit < fpdu.size() * 8; ++bit) {
        Bytes damaged = fpdu;
        damaged[bit / 8] ^= static_cast<std::byte>(1 << bit % 8);
        Deframer checking{{}};
        ASSERT_EQ(deframe(checking, damaged), failure(FramingError::bad_crc));
        Deframer trusting{{.crc = false}};
        ASSERT_TRUE(deframe(trusting, damaged));
    }
}

TEST(Framing, UlpdusSurviveAStreamThatIsCutAnywhere) {
    for (unsigned seed = 1; seed <= 80; ++seed) {
        std::mt19937 random{seed};
        const Framing framing{.crc = seed % 2 == 0, .markers = seed % 4 < 2};
        Framer framer{framing};
        std::vector<Bytes> sent;
        Bytes stream;
        for (unsigned i = 0; i < 20; ++i) {
            sent.push_back(random_bytes(seed <= 4 && i == 7 ? max_mulpdu : random() % 1100, seed + i));
            stream = join(stream, frame(framer, sent.back()));
        }
        Deframer deframer{framing};
        std::vector<Bytes> received;
        for (ByteView rest = stream; !rest.empty();) {
            const std::size_t size =
                std::min<std::size_t>(rest.size(), 1 + random() % (random() % 2 == 0 ? 3 : 2000));
            for (const Bytes& ulpdu : deframe(deframer, rest.first(size)).value_or(std::vector<Bytes>{}))
                received.push_back(ulpdu);
            rest = rest.subspan(size);
        }
        ASSERT_EQ(received, sent) << "seed " << seed;
        ASSERT_FALSE(deframer.inside_fpdu());
    }
}

TEST(Framing, TheMulpduFitsItsSegmentWhereverMarkersFallAndIsAtLeast128) {
    EXPECT_EQ(mulpdu(1460, false), 1454);
    EXPECT_EQ(mulpdu(1460, true), 1442);
    EXPECT_EQ(mulpdu(40, true), 128);
    EXPECT_EQ(mulpdu(65535, false), 64768);
    for (std::size_t emss = 140; emss < 2100; ++emss) {
        ASSERT_LE(unmarked_size(mulpdu(emss, false)), emss);
        for (std::size_t at = 0; at < 512; at += 4) ASSERT_LE(marked_size(mulpdu(emss, true), at), emss);
    }
}

Bytes setup_bytes(std::string_view key, std::string_view rest) {
    return join(std::as_bytes(std::span{key}), hex(rest));
}

Result<std::optional<SetupFrame>, SetupError> read(Kind kind, ByteView bytes) {
    return SetupReader{kind}.feed(bytes);
}

TEST(SetupFrames, ArriveInPiecesAndLeaveWhatFollows) {
    const SetupFrame sent{
        Kind::reply, true, true, true, 2, Enhanced{5, 6, true, {.send = true, .read = true}}, hex("0102")};
    const Bytes bytes = sent.emit();
    ASSERT_EQ(bytes, setup_bytes("MPA ID Rep Frame", "f0 02 0006 c005 4006 0102"));
    const Bytes stream = join(bytes, hex("ee"));
    for (std::size_t cut = 0; cut < bytes.size(); ++cut) {
        SetupReader reader{Kind::reply};
        ByteView first = std::span{stream}.first(cut);
        ByteView second = std::span{stream}.subspan(cut);
        ASSERT_EQ(reader.feed(first).value(), std::nullopt);
        ASSERT_EQ(reader.feed(second).value(), sent);
        ASSERT_EQ(second.size(), 1);
    }
}

TEST(SetupFrames, MalformedOnesAreRefusedAsSoonAsThatShows) {
    EXPECT_EQ(read(Kind::request, setup_bytes("G", "")), failure(SetupError::bad_key));
    EXPECT_EQ(read(Kind::reply, setup_bytes("MPA ID Req Frame", "")), failure(SetupError::wrong_role));
    EXPECT_EQ(read(Kind::request, setup_bytes("MPA ID Req Frame", "00 01 0201")),
              failure(SetupError::private_data_too_long));
    EXPECT_EQ(read(Kind::request, setup_bytes("MPA ID Req Frame", "10 02 0001 00")),
              failure(SetupError::enhanced_data_missing));
}

TEST(SetupFrames, APartOfTheOtherRolesKeyBlamesNobodyYet) {
    EXPECT_EQ(read(Kind::reply, setup_bytes("MPA ID Req", "")).value(), std::nullopt);
    EXPECT_EQ(read(Kind::reply, setup_bytes("MPA ID Req Flame", "")), failure(SetupError::bad_key));
}

TEST(SetupFrames, ReservedBitsAndFlagsWithoutMeaningAreIgnored) {
    EXPECT_EQ(read(Kind::request, setup_bytes("MPA ID Req Frame", "3f 01 0000")).value(), SetupFrame{});
    const auto client_server =
        read(Kind::request, setup_bytes("MPA ID Req Frame", "10 02 0004 4001 c002")).value();
    EXPECT_EQ(client_server.value_or(SetupFrame{}).enhanced, (Enhanced{.ird = 1, .ord = 2}));
}

Offer offer(MpaSettings settings = {}, ReadDepths wanted = {4, 4}) {
    return {settings, {16, 16}, wanted, {}};
}

SetupFrame enhanced(Kind kind, Enhanced fields) { return {.kind = kind, .revision = 2, .enhanced = fields}; }

TEST(Negotiation, ByDefaultAsksForRevision2CrcAndAnEmptyRead) {
    EXPECT_EQ(make_request(offer({}, {0, 0})).emit(),
              setup_bytes("MPA ID Req Frame", "50 02 0004 8000 4001"));
}

TEST(Negotiation, EitherSideTurnsCrcOnAndEachAsksForItsOwnMarkers) {
    for (unsigned bits = 0; bits < 16; ++bits) {
        const Offer client = offer({.crc = (bits & 1) != 0, .markers = (bits & 2) != 0});
        const Offer server = offer({.crc = (bits & 4) != 0, .markers = (bits & 8) != 0});
        const Answer answer = accept_request(server, make_request(client));
        const Agreement agreed = conclude(client, answer.reply);
        EXPECT_EQ(agreed.inbound, (Framing{(bits & 5) != 0, client.settings.markers}));
        EXPECT_EQ(agreed.outbound, (Framing{(bits & 5) != 0, server.settings.markers}));
        EXPECT_EQ(agreed.inbound, answer.agreement.outbound);
        EXPECT_EQ(agreed.outbound, answer.agreement.inbound);
    }
}

TEST(Negotiation, NeitherOrdExceedsTheOtherIrd) {
    for (std::uint16_t bits = 0; bits < 256; ++bits) {
        const auto depth = [&](int shift) { return static_cast<std::uint16_t>(bits >> shift & 3); };
        const Offer client = offer({}, {depth(0), depth(2)});
        const Answer answer = accept_request(offer({}, {depth(4), depth(6)}), make_request(client));
        const Agreement agreed = conclude(client, answer.reply);
        EXPECT_EQ(answer.agreement.depths.ord, std::min(depth(6), depth(0)));
        EXPECT_EQ(answer.agreement.depths.ird, std::max<int>(depth(4), 1)) << "room for the RTR";
        EXPECT_EQ(agreed.depths, (ReadDepths{depth(0), std::min(depth(2), answer.agreement.depths.ird)}));
    }
}

TEST(Negotiation, AllOnesLeavesTheDepthsToTheApplications) {
    const Enhanced open{Enhanced::not_negotiated, Enhanced::not_negotiated};
    const Answer answer = accept_request(offer({}, {2, 3}), enhanced(Kind::request, open));
    EXPECT_EQ(answer.reply.enhanced, open);
    EXPECT_EQ(answer.agreement.depths, (ReadDepths{2, 3}));
    EXPECT_EQ(conclude(offer({}, {5, 6}), enhanced(Kind::reply, open)).depths, (ReadDepths{5, 6}));
}

TEST(Negotiation, TheInitiatorRaisesItsIrdOrGivesUp) {
    EXPECT_EQ(conclude(offer(), enhanced(Kind::reply, {4, 16})).depths.ird, 16);
    EXPECT_EQ(conclude(offer(), enhanced(Kind::reply, {4, 16})).mismatch, Mismatch::none);
    EXPECT_EQ(conclude(offer(), enhanced(Kind::reply, {4, 17})).mismatch, Mismatch::insufficient_ird);
}

TEST(Negotiation, TheResponderGrantsExactlyOneOfTheOfferedRtrTypes) {
    const auto granted = [](RtrSet offered) {
        return accept_request(offer(), enhanced(Kind::request, {1, 1, true, offered})).reply.enhanced;
    };
    for (const RtrSet type : {RtrSet{.send = true}, RtrSet{.write = true}, RtrSet{.read = true}}) {
        EXPECT_EQ(granted(type), (Enhanced{4, 1, true, type}));
    }
    EXPECT_EQ(granted({true, true, true}), (Enhanced{4, 1, true, {.read = true}}));
    EXPECT_EQ(granted({}), (Enhanced{4, 1, true, {.read = true}}));
    EXPECT_EQ(accept_request(offer(), enhanced(Kind::request, {1, 1})).reply.enhanced, (Enhanced{4, 1}));
    EXPECT_EQ(conclude(offer(), enhanced(Kind::reply, {1, 1, true, {.write = true}})).mismatch,
              Mismatch::no_matching_rtr);
}

TEST(Negotiation, Revision1IsAnsweredInKindAndReportsOurOwnLimits) {
    const SetupFrame request = make_request(offer({.revision = 1}));
    const Answer answer = accept_request(offer(), request);
    EXPECT_EQ(answer.reply.emit(), setup_bytes("MPA ID Rep Frame", "40 01 0000"));
    EXPECT_EQ(depths_matching(request, {16, 8}), (ReadDepths{16, 8}));
    EXPECT_EQ(conclude(offer(), answer.reply).rtr, Rtr::none);
    EXPECT_EQ(conclude(offer({.rtr_in_revision_1 = true}), answer.reply).rtr, Rtr::read);
}

TEST(Negotiation, UnknownRevisionsAreRefused) {
    EXPECT_TRUE(check_revision({}, {.revision = 1}));
    EXPECT_FALSE(check_revision({}, {.revision = 0}));
    EXPECT_FALSE(check_revision({}, {.revision = 3}));
    EXPECT_FALSE(check_revision({.revision = 1}, {.revision = 2}));
}

const Address asker = Address::parse("192.0.2.1", 5000).value();
const Address asked = Address::parse("192.0.2.2", 7000).value();

TEST(PortMapper, ASilentMapperIsAskedThreeTimesInUnderHalfASecond) {
    MapperQuery query{asker, asked, 1};
    int requests = 0;
    Instant now{};
    for (; !query.done(); now += std::chrono::milliseconds{1}) requests += query.on_time(now) ? 1 : 0;
    EXPECT_EQ(requests, 3);
    EXPECT_LT(now - Instant{}, std::chrono::milliseconds{500});
    EXPECT_EQ(query.listener(), asked);
}

TEST(PortMapper, AnAcceptChangesThePortAndNeverTheHost) {
    MapperQuery query{asker, asked, 1};
    MapperMessage accept = answer_to(query.on_time({}).value_or(MapperMessage{}), true);
    accept.listener = Address::parse("192.0.2.3", 7001).value();
    EXPECT_EQ(query.on_datagram(asked, accept.emit()), std::nullopt) << "it came from another port";
    EXPECT_NE(query.on_datagram(query.mapper(), accept.emit()), std::nullopt);
    EXPECT_EQ(query.listener(), asked.with_port(7001));
}

TEST(PortMapper, WhateverParsesSurvivesARoundTrip) {
    int parsed = 0;
    for (unsigned seed = 1; seed <= 3000; ++seed) {
        Bytes datagram = random_bytes(seed % 3 == 0 ? seed % 100 : 64, seed);
        if (!datagram.empty()) datagram[0] = static_cast<std::byte>(seed);
        const auto message = MapperMessage::parse(datagram);
        if (!message || datagram.size() != 64) continue;
        EXPECT_EQ(MapperMessage::parse(message->emit()), message);
        ++parsed;
    }
    EXPECT_GT(parsed, 20);
}

TEST(Deframer, ALengthThatChangesMeanwhileNeverLeadsBeyondTheInput) {
    Bytes fpdu(mpa::unmarked_size(10));
    store_be<std::uint16_t>(fpdu, 0, 10);
    const std::jthread peer{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) std::atomic_ref{fpdu[0]} = fpdu[0] ^ std::byte{0x7f};
    }};
    for (int i = 0; i < 100'000; ++i) {
        ByteView input = fpdu;
        const auto ulpdu = mpa::Deframer{{.crc = false}}.next(input).value();
        ASSERT_EQ(ulpdu.value_or(ByteView{fpdu}.first(10)).size(), 10);
    }
}

}  // namespace
}  // namespace weft::test
