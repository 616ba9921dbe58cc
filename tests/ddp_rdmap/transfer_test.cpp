// Two well-behaved endpoints: what arrives, in which order, and what completes.
#include <thread>

#include "tests/ddp_rdmap/pair.hpp"

namespace weft::test {
namespace {

using namespace rdmap;
using testing::ElementsAre;
using testing::IsEmpty;

// Sends, Writes and Reads of awkward sizes from both sides, over a stream that is cut and delayed at random.
void run_mixed_traffic(unsigned seed) {
    std::mt19937 random{seed};
    Pair pair{{.framing = {seed % 2 == 0, seed % 3 == 0}, .depths = {2, 2}, .rtr = mpa::Rtr::read}};
    const std::array sides{&pair.a, &pair.b};
    pair.a.mss = pair.b.mss = 136 + random() % 1400;
    std::vector<std::pair<const Buffer*, const Buffer*>> copies;
    std::array<std::size_t, 2> completions{};
    for (unsigned i = 0; i < 20; ++i) {
        const std::size_t from = random() % 2;
        Side& here = *sides.at(from);
        Side& there = *sides.at(1 - from);
        const auto operation = static_cast<Operation>(random() % 3);
        const std::size_t size = random() % 4 == 0 ? random() % 3 : random() % 5000;
        const bool reads = operation == Operation::read;
        const Buffer& local =
            here.add(reads ? Bytes(size) : random_bytes(size, seed + i), all_rights, Iova{random()});
        const Buffer& remote =
            there.add(reads ? random_bytes(size, seed + i) : Bytes(size), all_rights, Iova{0 - size});
        const std::size_t cut = random() % (size + 1);
        if (operation == Operation::send) {
            there.post_receive({remote.part(0, size - cut), remote.part(size - cut, cut)});
            ++completions.at(1 - from);
        }
        here.post(aimed(operation, remote), {local.part(0, cut), Sge{}, local.part(cut, size - cut)});
        ++completions.at(from);
        copies.emplace_back(&local, &remote);
    }

    std::array<Bytes, 2> in_flight;
    while (pair.a.endpoint.has_output() || pair.b.endpoint.has_output() ||
           in_flight != std::array<Bytes, 2>{}) {
        const std::size_t from = random() % 2;
        Bytes& wire = in_flight.at(from);
        wire = join(wire, sides.at(from)->transmit());
        const std::size_t size = std::min<std::size_t>(wire.size(), random() % 3000);
        sides.at(1 - from)->endpoint.on_bytes(std::span{wire}.first(size));
        wire.erase(wire.begin(), wire.begin() + static_cast<long>(size));
    }
    for (const auto& [local, remote] : copies) ASSERT_EQ(local->bytes, remote->bytes);
    ASSERT_EQ(pair.a.statuses(), std::vector(completions[0], IBV_WC_SUCCESS));
    ASSERT_EQ(pair.b.statuses(), std::vector(completions[1], IBV_WC_SUCCESS));
}

TEST(Transfers, MixedTrafficArrivesIntactHoweverTheStreamIsCut) {
    for (unsigned seed = 1; seed <= 60; ++seed)
        ASSERT_NO_FATAL_FAILURE(run_mixed_traffic(seed)) << "seed " << seed;
}

TEST(Transfers, ASendIsCutAtTheMulpduWithRisingOffsetsAndOneLastFlag) {
    Pair pair;
    pair.b.post_receive({pair.b.add(Bytes(4000)).whole()});
    pair.b.post_receive({});
    pair.a.post({}, {pair.a.add(random_bytes(3000)).whole()});
    pair.a.post({.solicited = true});
    pair.b.cq.arm(true);
    pair.run_until_idle();
    const auto header = [](Opcode opcode, std::uint32_t msn, std::uint32_t offset, bool last) {
        return testing::Field(
            &Segment::header,
            Header{.last = last, .opcode = opcode, .msn = Msn{msn}, .message_offset = offset});
    };
    EXPECT_THAT(pair.a.sent,
                ElementsAre(header(Opcode::send, 1, 0, false), header(Opcode::send, 1, 1436, false),
                            header(Opcode::send, 1, 2872, true), header(Opcode::send_solicited, 2, 0, true)));
    EXPECT_THAT(pair.b.poll(),
                ElementsAre(testing::Field(&ibv_wc::byte_len, 3000), testing::Field(&ibv_wc::byte_len, 0)));
    EXPECT_EQ(pair.b.recorder.notifications, 1);
}

TEST(Transfers, PayloadsAreCopiedUnderCrcAndOtherwiseGathered) {
    for (const bool crc : {false, true}) {
        Pair pair{{.framing = {.crc = crc}}};
        const Buffer& local = pair.a.add(random_bytes(1000));
        const Buffer& remote = pair.b.add(random_bytes(1000, 2));
        FrameBatch batch;
        const auto borrows = [&](const Buffer& buffer) {
            return std::ranges::any_of(batch.pieces(),
                                       [&](ByteView piece) { return piece.data() == buffer.bytes.data(); });
        };
        pair.a.post(aimed(Operation::write, remote), {local.whole()});
        pair.a.post(aimed(Operation::read, remote), {local.whole()});
        pair.a.endpoint.fill(batch, 1460);
        EXPECT_EQ(borrows(local), !crc);
        EXPECT_THAT(pair.a.poll(), IsEmpty()) << "nothing completes until it has left";
        pair.b.endpoint.on_bytes(flatten(batch));
        batch.clear();
        pair.b.endpoint.fill(batch, 1460);
        EXPECT_GT(batch.size(), 1000);
        EXPECT_EQ(borrows(remote), !crc);
    }
}

TEST(Transfers, AGracefulTeardownFinishesEarlierRequestsAndSendsNoLaterOne) {
    Pair pair;
    const Buffer& local = pair.a.add(random_bytes(5000));
    const Buffer& remote = pair.b.add(random_bytes(5000, 2));
    pair.a.post(aimed(Operation::read, remote), {local.whole()});
    pair.a.endpoint.close();
    pair.a.post(aimed(Operation::write, remote), {local.whole()});
    pair.b.endpoint.on_bytes(pair.a.transmit());
    EXPECT_FALSE(pair.a.endpoint.has_closed());
    pair.run_until_idle();
    EXPECT_TRUE(pair.a.endpoint.has_closed());
    EXPECT_EQ(local.bytes, remote.bytes);
    EXPECT_EQ(pair.a.opcodes(), std::vector{rdmap::Opcode::read_request});
}

TEST(Transfers, AResponderHoldsItsSendsUntilTheFirstFpdu) {
    for (const mpa::Rtr rtr : {mpa::Rtr::read, mpa::Rtr::write, mpa::Rtr::send}) {
        Pair pair{{.rtr = rtr}};
        pair.a.post_receive({});
        pair.b.post({});
        EXPECT_TRUE(pair.b.endpoint.holds_requests());
        EXPECT_THAT(pair.b.transmit(), IsEmpty());
        pair.run_until_idle();
        EXPECT_THAT(pair.a.statuses(), ElementsAre(IBV_WC_SUCCESS)) << "the RTR itself completes nothing";
        EXPECT_THAT(pair.b.statuses(), ElementsAre(IBV_WC_SUCCESS));
        ASSERT_EQ(pair.a.sent.size(), 1);
    }
}

TEST(Transfers, OurEmptyMessagesNeverNameStagZeroAndAPeersAreNotChecked) {
    Pair pair{{.rtr = mpa::Rtr::read}};
    pair.a.post({.operation = Operation::write});
    pair.a.post({.operation = Operation::read});
    pair.run_until_idle();
    const ReadRequest empty{.sink_stag = STag{1}, .source_stag = STag{1}};
    ASSERT_THAT(pair.a.opcodes(), ElementsAre(Opcode::read_request, Opcode::write, Opcode::read_request));
    EXPECT_EQ(ReadRequest::parse(pair.a.sent[0].payload), empty);
    EXPECT_EQ(pair.a.sent[1].header.stag, STag{1});
    EXPECT_EQ(ReadRequest::parse(pair.a.sent[2].payload), empty);
    EXPECT_THAT(pair.a.statuses(), ElementsAre(IBV_WC_SUCCESS, IBV_WC_SUCCESS));
}

TEST(Transfers, NoMoreReadsAreUnderWayThanOrdAndCompletionsKeepTheirOrder) {
    Pair pair{{.depths = {2, 2}}};
    const Buffer& remote = pair.b.add(random_bytes(8));
    const Buffer& local = pair.a.add(Bytes(8));
    for (const Operation operation : {Operation::read, Operation::write, Operation::read, Operation::read}) {
        pair.a.post(aimed(operation, remote), {local.whole()});
    }
    pair.b.endpoint.on_bytes(pair.a.transmit());
    EXPECT_THAT(pair.a.opcodes(), ElementsAre(Opcode::read_request, Opcode::write, Opcode::read_request));
    EXPECT_THAT(pair.a.poll(), IsEmpty()) << "the Write waits behind the Read";
    pair.run_until_idle();
    const auto id = [](int value) { return testing::Field(&ibv_wc::wr_id, value); };
    EXPECT_THAT(pair.a.poll(), ElementsAre(id(1), id(2), id(3), id(4)));
}

TEST(Transfers, AFenceWaitsForEarlierReads) {
    Pair pair;
    const Buffer& source = pair.b.add(random_bytes(100));
    const Buffer& target = pair.b.add(Bytes(100));
    const Buffer& local = pair.a.add(Bytes(100));
    SendRequest write = aimed(Operation::write, target);
    write.fenced = true;
    pair.a.post(aimed(Operation::read, source), {local.whole()});
    pair.a.post(write, {local.whole()});
    pair.run_until_idle();
    EXPECT_EQ(target.bytes, source.bytes);
}

TEST(Transfers, SendWithInvalidateTakesEffectBeforeDelivery) {
    Pair pair;
    const Buffer& buffer = pair.b.add(Bytes(8));
    const Region& window = *pair.b.memory.add_window(Node::pd, Region::Kind::window_type2).value();
    const Remap remap{window.key, IBV_ACCESS_REMOTE_WRITE, buffer.iova(), 8, {}, buffer.key()};
    ASSERT_TRUE(pair.b.memory.bind_window(remap, pair.b.qp.identity()));
    pair.b.post_receive({});
    pair.a.post({.solicited = true, .invalidates = true, .invalidate_key = window.key});
    pair.run_until_idle();
    EXPECT_THAT(pair.a.opcodes(), ElementsAre(Opcode::send_solicited_invalidate));
    const ibv_wc wc = pair.b.poll().at(0);
    EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_INV);
    EXPECT_EQ(wc.invalidated_rkey, number(window.key));
    EXPECT_FALSE(window.valid);
}

TEST(Transfers, WriteWithImmediateIsAWriteAndThenEightBytes) {
    Pair pair;
    SendRequest request = aimed(Operation::write, pair.b.add(Bytes(2000)));
    request.has_immediate = true;
    request.immediate = 0x01020304;
    pair.b.post_receive({});
    pair.a.post(request, {pair.a.add(random_bytes(2000)).whole()});
    pair.run_until_idle();
    ASSERT_THAT(pair.a.opcodes(), ElementsAre(Opcode::write, Opcode::write, Opcode::immediate));
    EXPECT_EQ(pair.a.sent[2].emit(), hex("4148 00000000 00000000 00000001 00000000 01020304 00000000"));
    const ibv_wc wc = pair.b.poll().at(0);
    EXPECT_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(wc.byte_len, 2000);
    EXPECT_EQ(wc.imm_data, htobe32(0x01020304));
}

TEST(Transfers, AtomicsShareQueue1AnswerOnQueue3AndRunAfterEarlierReads) {
    Pair pair;
    const auto word = [](std::uint64_t value) { return to_bytes(std::as_bytes(std::span{&value, 1})); };
    const Buffer& counter = pair.b.add(word(40));
    const std::array results{&pair.a.add(word(0)), &pair.a.add(word(0)), &pair.a.add(word(0))};
    SendRequest add = aimed(Operation::fetch_add, counter);
    add.compare_or_add = 2;
    SendRequest swap = aimed(Operation::compare_swap, counter);
    swap.compare_or_add = 42;
    swap.swap = 7;
    pair.a.post(aimed(Operation::read, counter), {results[0]->whole()});
    pair.a.post(add, {results[1]->whole()});
    pair.a.post(swap, {results[2]->whole()});
    pair.run_until_idle();
    EXPECT_EQ(results[0]->bytes, word(40));
    EXPECT_EQ(results[1]->bytes, word(40));
    EXPECT_EQ(results[2]->bytes, word(42));
    EXPECT_EQ(counter.bytes, word(7));
    Bytes request =
        hex("414a 00000000 00000001 00000002 00000000  00000000 00000002 00000000 0000000000001000"
            "0000000000000002 0000000000000000 0000000000000000 ffffffffffffffff");
    store_be(request, 26, number(counter.key()));
    EXPECT_EQ(pair.a.sent[1].emit(), request);
    EXPECT_EQ(pair.b.sent[1].emit(),
              hex("414b 00000000 00000003 00000001 00000000  00000002 0000000000000028"));
}

TEST(Transfers, AReadThatIsSentWithoutACopyDoesNotSeeALaterAtomic) {
    Pair pair{{.framing = {.crc = false}}};
    const Buffer& remote = pair.b.add(Bytes(1024));
    const Buffer& copy = pair.a.add(random_bytes(1024));
    SendRequest add = aimed(Operation::fetch_add, remote);
    add.compare_or_add = 1;
    pair.a.post(aimed(Operation::read, remote), {copy.whole()});
    pair.a.post(add, {pair.a.add(Bytes(8)).whole()});
    pair.run_until_idle();
    EXPECT_THAT(pair.a.statuses(), ElementsAre(IBV_WC_SUCCESS, IBV_WC_SUCCESS));
    EXPECT_EQ(copy.bytes, Bytes(1024));
    EXPECT_NE(remote.bytes, Bytes(1024));
}

TEST(Transfers, SegmentsMayComeInAnyOrderAndEvenAReadRequestMayBeCut) {
    Side side{PairOptions{}.agreement(mpa::Role::responder)};
    const Buffer& buffer = side.add(Bytes(3));
    side.post_receive({buffer.whole()});
    side.inject({.last = false, .message_offset = 1}, hex("bb"));
    side.inject({.last = false, .message_offset = 0}, hex("aa"));
    side.inject({.message_offset = 2}, hex("cc"));
    EXPECT_EQ(side.poll().at(0).byte_len, 3);

    const auto request = ReadRequest{STag{5}, Iova{9}, 3, buffer.key(), buffer.iova()}.emit();
    side.inject({.last = false, .opcode = Opcode::read_request, .queue = Queue::request},
                std::span{request}.first(11));
    side.inject({.opcode = Opcode::read_request, .queue = Queue::request, .message_offset = 11},
                std::span{request}.subspan(11));
    side.transmit();
    EXPECT_EQ(side.sent.at(0).emit(), hex("c142 00000005 0000000000000009 aabbcc"));
}

TEST(Transfers, OnlyAnUnansweredRtrIsFollowedByAnEmptyWrite) {
    Pair pair{{.rtr = mpa::Rtr::read}};
    pair.b.endpoint.on_bytes(pair.a.transmit());
    pair.a.endpoint.nudge();
    pair.run_until_idle();
    pair.a.endpoint.nudge();
    pair.run_until_idle();
    EXPECT_THAT(pair.a.opcodes(), ElementsAre(Opcode::read_request, Opcode::write));
    EXPECT_EQ(pair.b.fault(), std::nullopt);
}

TEST(Transfers, TheMsnWrapsToZero) { EXPECT_EQ(next(Msn{0xffff'ffff}), Msn{0}); }

TEST(Transfers, AtomicsOfTwoStreamsOnOneWordLoseNoUpdate) {
    constexpr std::uint64_t count = 2000;
    std::uint64_t word = 0;
    const auto add_on_a_stream = [&] {
        Side side{PairOptions{}.agreement(mpa::Role::responder)};
        const Region* region =
            side.memory
                .add_region({Node::pd, reinterpret_cast<std::byte*>(&word), sizeof word, Iova{0}, all_rights})
                .value();
        const AtomicRequest request{.stag = region->key, .operation = AtomicOperation::fetch_add(1)};
        FrameBatch batch;
        mpa::Framer framer{{}};
        for (std::uint32_t msn = 1; msn <= count; ++msn) {
            batch.clear();
            framer.write(batch, Segment{Header::for_untagged(Opcode::atomic_request, Msn{msn}),
                                        to_bytes(request.emit())}
                                    .emit());
            side.endpoint.on_bytes(flatten(batch));
            side.endpoint.fill(batch, side.mss);
        }
    };
    std::thread other{add_on_a_stream};
    add_on_a_stream();
    other.join();
    EXPECT_EQ(word, 2 * count);
}

}  // namespace
}  // namespace weft::test
