// The rules of each protocol, packet by packet.
#include "tests/transport/tcpip/script.hpp"

#include <random>
#include <set>

#include "core/network/checksum.hpp"
#include "transport/tcpip/secrets.hpp"

namespace weft::tcpip::test {
namespace {

using BelowTcp = Script;
using Opening = Script;
using Sending = Script;
using Receiving = Script;
using Closing = Script;
using BadInput = Script;

Bytes unreachable(Unreachable::Code code, std::uint16_t mtu, ByteView offending_frame) {
    Bytes message{std::byte{3}, static_cast<std::byte>(code), {}, {}, {}, {}, {}, {}};
    store_be(message, 6, mtu);
    const ByteView quote = offending_frame.subspan(ip_offset, Ipv4Header::size + 8);
    std::ranges::copy(quote, std::back_inserter(message));
    return message;
}

TEST(InternetChecksum, AgreesWithItsDefinitionHoweverTheBytesAreCut) {
    std::mt19937 random{1};
    for (int round = 0; round < 500; ++round) {
        Bytes bytes(1 + random() % 3000);
        for (std::byte& byte : bytes) byte = static_cast<std::byte>(round % 2 == 0 ? 0xff : random());
        const ByteView view{bytes};
        const std::size_t cut = random() % bytes.size();
        ASSERT_EQ(Checksum{}.add(view.first(cut)).add(view.subspan(cut)).field(), plain_checksum(bytes));
    }
}

TEST_F(BelowTcp, ArpAnswersForOurAddressAlone) {
    arrive_arp(ArpMessage::request, 3, 9);
    EXPECT_TRUE(frames.empty());
    arrive_arp(ArpMessage::request, 3);
    const auto reply = ArpMessage::parse(ByteView{frames.at(0)}.subspan(ip_offset)).value_or(ArpMessage{});
    EXPECT_EQ(reply.operation, ArpMessage::reply);
    EXPECT_EQ(reply.sender_mac, host_mac(1));
    EXPECT_EQ(reply.target, host_ip(3));
}

TEST_F(BelowTcp, ASynWaitsForArpAndASilentNeighbourIsUnreachable) {
    connect(host_ip(3));
    EXPECT_TRUE(segments().empty());
    arrive_arp(ArpMessage::reply, 3);
    EXPECT_TRUE(only_segment().syn);
    connect(host_ip(4));
    wait(9s);
    EXPECT_EQ(user.closed, std::errc::host_unreachable);
    EXPECT_EQ(stack.tcp().connect({1, {Ip{0xc633'6401}, 1}}, {}, user, now).error(),
              std::errc::network_unreachable);
}

TEST_F(BelowTcp, EchoComesBack) {
    const Bytes request = bytes_of({"\x08\0\0\0idsqhello", 13});
    arrive_frame(ip_frame(Ipv4Header::icmp, request));
    const ByteView reply = ByteView{frames.at(0)}.subspan(upper_offset);
    EXPECT_EQ(reply[0], std::byte{0});
    EXPECT_EQ(plain_checksum(reply), 0);
    EXPECT_TRUE(std::ranges::equal(reply.subspan(4), bytes_of("idsqhello")));
}

TEST_F(BelowTcp, UdpShowsTheIpHeaderBothWays) {
    struct Events : UdpEvents {
        std::vector<std::pair<std::uint16_t, Bytes>> seen;
        int unreachable = 0;
        void on_datagram(const Datagram& datagram) override {
            seen.emplace_back(datagram.packet.header.id, Bytes{datagram.data.begin(), datagram.data.end()});
        }
        void on_unreachable(const Endpoint& /*remote*/) override { ++unreachable; }
    } events;
    std::array<std::byte, UdpHeader::size> header{};
    UdpHeader{9, 4791, 10}.emit(header);
    const Bytes datagram = ip_frame(Ipv4Header::udp, header, bytes_of("hi"));
    arrive_frame(datagram);
    EXPECT_EQ(load_be<std::uint16_t>(frames.at(0), upper_offset), 0x0303);  // Port unreachable
    stack.udp().bind(4791, events);
    arrive_frame(datagram);
    EXPECT_EQ(events.seen.at(0), std::pair(std::uint16_t{77}, bytes_of("hi")));

    const UdpRoute route{.source_port = 4791, .to = {host_ip(2), 9}, .ip_id = 1234};
    EXPECT_EQ(stack.udp().send(route, {Bytes(1473)}, now).error(), std::errc::message_size);
    ASSERT_TRUE(stack.udp().send(route, {bytes_of("odd"), bytes_of("one")}, now));
    const Bytes sent = frames.at(0);
    EXPECT_EQ(load_be<std::uint16_t>(sent, ip_offset + 4), 1234);
    EXPECT_EQ(plain_checksum(ByteView{sent}.subspan(upper_offset), pseudo_sum(Ipv4Header::udp, 14)), 0);
    arrive_frame(ip_frame(Ipv4Header::icmp, unreachable(Unreachable::Code::port, 0, sent)));
    EXPECT_EQ(events.unreachable, 1);
}

TEST_F(Opening, OptionsAreAnsweredOnlyIfOffered) {
    const TcpHeader bare = open({});
    EXPECT_EQ(bare.mss, 1460);
    EXPECT_FALSE(bare.window_shift || bare.timestamps || bare.sack_permitted);
    EXPECT_EQ(user.connection->mss(), 536U);
    user.connection->abort(now);

    const TcpHeader full =
        open({.mss = 9000, .window_shift = 7, .sack_permitted = true, .timestamps = {{{5}, {}}}});
    EXPECT_EQ(full.window_shift, 3);
    EXPECT_TRUE(full.sack_permitted);
    EXPECT_EQ(full.timestamps.value_or(Timestamps{}).echo, Seq{5});
    EXPECT_EQ(user.connection->mss(), 1448U);
}

TEST_F(Opening, InitialSequenceNumbersFollowTheClockAndTheSecret) {
    const Endpoint remote{host_ip(2), 1};
    Config config = host_config(1);
    const Seq number = initial_sequence(config, 1, remote, now);
    EXPECT_EQ(initial_sequence(config, 1, remote, now + 4ms), number + 1000);
    EXPECT_GT(initial_sequence(config, 2, remote, now) - number, 0xffffU);
    config.secret[15] = 1;
    EXPECT_GT(initial_sequence(config, 1, remote, now) - number, 0xffffU);
}

TEST_F(Opening, AClosedPortResetsAndAResetRefuses) {
    arrive({.destination_port = 9, .seq = {100}, .syn = true});
    EXPECT_TRUE(only_segment().rst);
    EXPECT_EQ(only_segment().ack, Seq{101});

    connect();
    first = only_segment().seq + 1;
    arrive({.ack = first + 1, .rst = true});
    arrive({.rst = true});
    EXPECT_FALSE(user.closed);
    arrive({.ack = first, .rst = true});
    EXPECT_EQ(user.closed, std::errc::connection_refused);
}

TEST_F(Opening, AnUnansweredSynBacksOffAndTimesOut) {
    connect();
    wait(3001ms);
    EXPECT_EQ(segments().size(), 2U);  // After one second, and after two more.
    wait(27s);
    EXPECT_EQ(user.closed, std::errc::timed_out);
}

TEST_F(Opening, BothSidesMayOpenAtOnce) {
    connect();
    first = only_segment().seq + 1;
    arrive({.seq = peer_first - 1, .syn = true});
    EXPECT_EQ(only_segment().ack, peer_first);
    arrive({.seq = peer_first - 1, .ack = first, .syn = true, .window = 1000});
    EXPECT_TRUE(user.connected);
}

TEST_F(Sending, SegmentsHoldWholeFrames) {
    open();
    write({400, 400, 400, 2100, 10, 990, 1});
    EXPECT_EQ(
        data_sent(),
        (Spans{{0, 800}, {800, 400}, {1200, 1000}, {2200, 1000}, {3200, 100}, {3300, 1000}, {4300, 1}}));
}

TEST_F(Sending, AFrameCanHaveASegmentToItself) {
    stack.tcp().listen(our_port, {.type_of_service = 0x68, .segment_per_frame = true}, user);
    open();
    write({10, 20});
    EXPECT_EQ(data_sent(), (Spans{{0, 10}, {10, 20}}));
    EXPECT_EQ(frames.at(0)[ip_offset + 1], std::byte{0x68});
}

TEST_F(Sending, SlowStartAddsOneSegmentHoweverMuchAnAckCovers) {  // RFC 5681 §3.1
    open();
    write(std::vector<std::size_t>(40, mss));
    ASSERT_EQ(data_sent().size(), 10U);
    arrive(at(0, 10 * mss));
    EXPECT_EQ(data_sent().size(), 11U);
}

TEST_F(BelowTcp, ATagIsSkippedOnlyIfItNamesOurVlan) {
    for (const auto& [control, answers] : {std::pair{0xa000, 1U}, {0x0005, 0U}}) {
        Bytes frame = tcp_frame({.destination_port = 9, .syn = true});
        const auto tag = VlanTag{static_cast<std::uint16_t>(control)}.bytes();
        frame.insert(frame.begin() + VlanTag::offset, tag.begin(), tag.end());
        arrive_frame(frame);
        EXPECT_EQ(segments().size(), answers) << control;
    }
}

TEST_F(Sending, ThreeDuplicateAcksRetransmitAndHalveTheWindow) {
    open();
    write(std::vector<std::size_t>(60, mss));
    EXPECT_EQ(data_sent().size(), 10U);
    arrive(at(0));
    arrive(at(0));
    EXPECT_EQ(data_sent(), (Spans{{11'000, mss}}));  // Limited transmit
    arrive(at(0));
    EXPECT_EQ(data_sent(), (Spans{{0, mss}}));
    arrive(at(0, 4000));
    EXPECT_EQ(data_sent().at(0).first, 4000U);  // The next hole
    arrive(at(0, 12'000));
    EXPECT_EQ(data_sent().size(), 5U);
}

TEST_F(Sending, SackRepairsTheHolesAndNothingElse) {
    open({.mss = mss, .sack_permitted = true});
    write(std::vector<std::size_t>(8, mss));
    TcpHeader ack = at(0);
    ack.sack = {{{{first + 3000, first + 8000}, {first + 1000, first + 2000}}}, 2};
    arrive(ack);
    EXPECT_EQ(data_sent(), (Spans{{0, mss}, {2000, mss}}));
}

TEST_F(Sending, ATimeoutStartsAgainFromOneSegment) {
    open({.mss = mss, .sack_permitted = true});
    write(std::vector<std::size_t>(8, mss));
    wait(199ms);
    for (const auto& probe : data_sent()) EXPECT_EQ(probe.first, 7000U);
    wait(2ms);
    EXPECT_EQ(data_sent(), (Spans{{0, mss}}));
    arrive(at(0, mss));
    EXPECT_EQ(data_sent(), (Spans{{1000, mss}, {2000, mss}}));
}

TEST_F(Sending, AClosedWindowIsProbedForAsLongAsThePeerAnswers) {
    open();
    peer_window = 0;
    arrive(at(0));
    write({mss});
    for (int round = 0; round < 30; ++round) {
        wait(4s);
        ASSERT_TRUE(data_sent().empty());
        ASSERT_EQ(segments().at(0).seq, first - 1);
        arrive(at(0));
    }
    peer_window = 300;  // Too small for the frame, so it is filled only after a wait.
    arrive(at(0));
    EXPECT_TRUE(data_sent().empty());
    wait(3s);
    EXPECT_EQ(data_sent().at(0), std::pair(std::size_t{0}, std::size_t{300}));
}

TEST_F(Sending, APeerThatTalksButAcknowledgesNothingTimesOut) {
    open();
    write({mss});
    for (int second = 0; second < 35 && !user.closed; ++second) {
        arrive(at(0));
        wait(1s);
    }
    EXPECT_EQ(user.closed, std::errc::timed_out);
}

TEST_F(Sending, ALinkWithNoBufferHoldsDataBack) {
    open();
    link_ready = false;
    write({mss});
    wait(1s);
    EXPECT_TRUE(frames.empty());
    link_ready = true;
    wait(0s);
    EXPECT_EQ(data_sent(), (Spans{{0, mss}}));
}

TEST_F(Sending, PathMtuFallsOnlyOnAReportOfASegmentInFlight) {
    open();
    write({mss});
    Bytes sent = frames.at(0);
    Bytes stale = sent;
    store_be(stale, upper_offset + 4, (first + mss).value);
    arrive_frame(
        ip_frame(Ipv4Header::icmp, unreachable(Unreachable::Code::fragmentation_needed, 700, stale)));
    EXPECT_EQ(user.connection->mss(), mss);
    arrive_frame(ip_frame(Ipv4Header::icmp, unreachable(Unreachable::Code::fragmentation_needed, 700, sent)));
    EXPECT_EQ(data_sent(), (Spans{{0, 660}, {660, 340}}));
    arrive_frame(ip_frame(Ipv4Header::icmp, unreachable(Unreachable::Code::fragmentation_needed, 0, sent)));
    EXPECT_EQ(user.connection->mss(), 536U);
}

TEST_F(Receiving, GapsAreReportedNewestFirstAndFilledInOrder) {
    open({.sack_permitted = true});
    arrive(with_fin(at(6)), "gh");
    arrive(at(2), "cd");
    const Segment ack = only_segment();
    EXPECT_EQ(ack.ack, peer_first);
    ASSERT_EQ(ack.sack.count, 2U);
    EXPECT_EQ(ack.sack.blocks[0].start, peer_first + 2);
    EXPECT_EQ(ack.sack.blocks[1].end, peer_first + 8);
    arrive(at(0), "abc");
    arrive(at(3), "defg");
    EXPECT_EQ(user.received, bytes_of("abcdefgh"));
    EXPECT_EQ(user.closed, std::errc{});
}

TEST_F(Receiving, AnAckWaitsBrieflyForAReply) {
    open();
    arrive(at(0), "ping");
    EXPECT_TRUE(frames.empty());
    wait(1ms);
    EXPECT_EQ(only_segment().ack, peer_first + 4);
}

TEST_F(Receiving, AnOldTimestampIsAnOldSegment) {
    open({.timestamps = {{{1000}, {}}}});
    TcpHeader header = at(0);
    header.timestamps = {{999}, {}};
    arrive(header, "old");
    header.timestamps = {{1000}, {}};
    arrive(header, "new");
    EXPECT_EQ(user.received, bytes_of("new"));
}

TEST_F(Receiving, TheUserMayAbortWhileBytesAreDelivered) {
    open();
    user.after_receiving = [&] { user.connection->abort(now); };
    arrive(with_fin(at(1)), "b");
    arrive(at(0), "a");
    EXPECT_TRUE(only_segment().rst);
    EXPECT_EQ(user.received, bytes_of("a"));
    EXPECT_FALSE(user.closed);
}

TEST_F(Closing, WeCloseFirstAndANewSynEndsTimeWait) {
    open();
    write({10});
    user.connection->close(now);
    EXPECT_TRUE(segments().at(1).fin);
    arrive(at(0, 11), "late");
    EXPECT_EQ(state(), State::fin_wait_2);
    EXPECT_TRUE(user.received.empty());
    for (int copy = 0; copy < 2; ++copy) {
        arrive(with_fin(at(4, 11)));
        EXPECT_EQ(only_segment().ack, peer_first + 5);
    }
    arrive({.seq = peer_first + 5, .rst = true});
    EXPECT_EQ(state(), State::time_wait);
    arrive({.seq = peer_first + 100, .syn = true});
    EXPECT_TRUE(only_segment().syn);
}

TEST_F(Closing, ThePeerClosesFirst) {
    open();
    arrive(with_fin(at(0)));
    EXPECT_EQ(user.closed, std::errc{});
    user.connection->close(now);
    wait(100ms);
    EXPECT_TRUE(segments().at(0).fin);  // Sent again
    arrive(at(1, 1));
    EXPECT_TRUE(stack.tcp().connections().empty());
}

TEST_F(Closing, BothCloseAtOnce) {
    open();
    user.connection->close(now);
    arrive(with_fin(at(0)));
    EXPECT_EQ(state(), State::closing);
    arrive(at(1, 1));
    EXPECT_EQ(state(), State::time_wait);
    wait(61s);
    EXPECT_TRUE(frames.empty());
    EXPECT_TRUE(stack.tcp().connections().empty());
}

TEST_F(Closing, APeerThatNeverClosesIsReset) {
    open();
    user.connection->close(now);
    arrive(at(0, 1));
    wait(31s);
    EXPECT_TRUE(segments().back().rst);
}

TEST_F(Closing, KeepAliveHoldsAnIdleConnectionOpenOnlyWhileThePeerAnswers) {
    open();
    for (int round = 0; round < 10; ++round) {
        wait(10s);
        ASSERT_EQ(only_segment().seq, first - 1);
        arrive(at(0));
    }
    wait(29s);
    EXPECT_FALSE(user.closed);
    wait(2s);
    EXPECT_EQ(user.closed, std::errc::timed_out);
}

TEST_F(BadInput, InexactResetsSynsAndAcksAreChallenged) {  // RFC 5961
    open();
    for (const TcpHeader& header :
         {TcpHeader{.seq = peer_first + 1, .rst = true}, TcpHeader{.seq = {5}, .syn = true}, at(0, 1),
          at(0, 0x8000'0000), at(0, 0xffff'0000)}) {
        now += 100ms;
        arrive(header, "x");
        EXPECT_EQ(only_segment().ack, peer_first);
        arrive(header, "x");
        EXPECT_TRUE(frames.empty());  // Throttled
    }
    now += 100ms;
    arrive({.seq = peer_first - 1, .rst = true});
    EXPECT_TRUE(frames.empty());
    EXPECT_TRUE(user.received.empty());
    EXPECT_FALSE(user.closed);
    arrive({.seq = peer_first, .rst = true});
    EXPECT_EQ(user.closed, std::errc::connection_reset);
}

TEST_F(BadInput, HalfOpenConnectionsAndIslandsAreBounded) {
    open({.sack_permitted = true});
    for (std::size_t i = 1; i < 1000; ++i) arrive(at(2 * i), "x");
    EXPECT_EQ(only_segment().sack.blocks[0].start, peer_first + 2 * Reassembly::max_islands);
    for (std::uint16_t port = 1; port < 3000; ++port) arrive({.source_port = port, .syn = true});
    EXPECT_EQ(stack.tcp().connections().size(), Tcp::max_half_open + 1);
    wait(31s);
    EXPECT_TRUE(stack.tcp().connections().empty());
}

TEST_F(BadInput, ANeighboursOffloadsAreToldFromCorruption) {
    open();
    Bytes frame = tcp_frame(at(0), "data");
    frame.back() ^= std::byte{1};
    arrive_frame(frame);
    store_be(frame, upper_offset + 16,
             static_cast<std::uint16_t>(~plain_checksum({}, pseudo_sum(Ipv4Header::tcp, 24))));
    arrive_frame(frame);
    arrive_frame(ByteView{tcp_frame(at(0), std::string(5000, 'x'))}.first(2000));
    EXPECT_EQ(stack.counters().bad_checksums, 1U);
    EXPECT_EQ(stack.counters().unfinished_checksums, 1U);
    EXPECT_EQ(stack.counters().oversized_frames, 1U);
    EXPECT_TRUE(user.received.empty());
}

TEST_F(BadInput, MangledSegmentsNeverBreakTheRulesOfSending) {
    std::mt19937 random{1};
    std::set<State> states;
    for (int round = 0; round < 300; ++round) {
        user.closed.reset();
        open({.mss = mss, .window_shift = 14, .sack_permitted = round % 2 == 0});
        write(std::vector<std::size_t>(20, 700));
        if (round % 3 == 0) user.connection->close(now);
        std::size_t acknowledged = 0;
        for (int step = 0; step < 100; ++step) {
            acknowledged = std::min<std::size_t>(acknowledged + random() % 500, 14'001);
            TcpHeader header = at(random() % 40, acknowledged);
            header.fin = random() % 40 == 0;
            header.window = random() % 3;
            header.sack = {{{{first + random() % 15'000, first + random() % 15'000}}}, 1};
            Bytes frame = tcp_frame(header, std::string(random() % 30, 'x'));
            frame[upper_offset + 4 + random() % (frame.size() - upper_offset - 4)] =
                static_cast<std::byte>(random());
            stack.receive(ByteView{frame}.first(step % 10 == 0 ? random() % frame.size() : frame.size()),
                          true, now);
            wait(std::chrono::microseconds(random() % 3000));
            for (const auto& [offset, size] : data_sent())
                ASSERT_TRUE(size <= mss && offset + size <= 14'000);
            states.insert(state());
        }
        for (const auto& connection : stack.tcp().connections()) connection->abort(now);
    }
    EXPECT_GE(states.size(), 6U);
}

}  // namespace
}  // namespace weft::tcpip::test
