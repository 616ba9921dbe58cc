// Each check on what a peer sends, and the Terminate that belongs to it.
#include "tests/ddp_rdmap/pair.hpp"

namespace weft::test {
namespace {

using namespace rdmap;
using testing::ElementsAre;
using testing::HasSubstr;

struct Victim : Side {
    explicit Victim(Extensions extensions = {})
        : Side(PairOptions{.depths = {2, 2}}.agreement(mpa::Role::initiator), extensions) {}

    void request(Opcode opcode, ByteView body) {
        inject(Header::for_untagged(opcode, std::exchange(msn, next(msn))), body);
    }

    Buffer& open = add(Bytes(64));
    Buffer& closed = add(Bytes(64), IBV_ACCESS_LOCAL_WRITE);
    Buffer& foreign = add(Bytes(64), all_rights, Iova{0x1000}, PdId{2});
    Msn msn = Msn::first;
};

struct BadTarget {
    STag stag;
    Iova offset;
    Fault in_write;
    Fault in_request;
};

// Every victim has the same keys.
std::vector<BadTarget> bad_targets() {
    const Victim victim;
    const Key key = victim.open.key();
    return {
        {Key{number(key) ^ 1}, Iova{0x1000}, Fault::tagged_invalid_stag, Fault::protection_invalid_stag},
        {Key{0}, Iova{0x1000}, Fault::tagged_invalid_stag, Fault::protection_invalid_stag},
        {key, Iova{0xff8}, Fault::tagged_bounds, Fault::protection_bounds},
        {key, Iova{0x1040}, Fault::tagged_bounds, Fault::protection_bounds},
        {victim.closed.key(), Iova{0x1000}, Fault::protection_access_rights, Fault::protection_access_rights},
        {victim.foreign.key(), Iova{0x1000}, Fault::tagged_stag_not_associated,
         Fault::protection_stag_not_associated},
        {key, Iova{0x1038}, Fault::tagged_bounds, Fault::protection_bounds},
        {key, Iova{~7UL}, Fault::tagged_offset_wraps, Fault::protection_offset_wraps}};
}

TEST(Faults, AWriteOutsideItsGrantPlacesNothingAndIsQuoted) {
    for (const BadTarget& target : bad_targets()) {
        Victim victim;
        const Header header = Header::for_tagged(Opcode::write, target.stag, target.offset);
        victim.inject(header, random_bytes(9));
        victim.inject(Header::for_tagged(Opcode::write, victim.open.key(), victim.open.iova()),
                      random_bytes(9));
        EXPECT_EQ(victim.terminate(), (Terminate{target.in_write, 23, header}));
        for (const Buffer& buffer : victim.buffers)
            EXPECT_EQ(buffer.bytes, Bytes(64)) << "nor does what follows";
        EXPECT_THAT(victim.recorder.events, ElementsAre(IBV_EVENT_QP_ACCESS_ERR));
    }
}

TEST(Faults, AReadOutsideItsGrantGetsNothingAndIsQuotedWithItsRdmapHeader) {
    for (const BadTarget& target : bad_targets()) {
        Victim victim;
        const ReadRequest read{STag{5}, Iova{0}, 9, target.stag, target.offset};
        victim.request(Opcode::read_request, read.emit());
        EXPECT_EQ(
            victim.terminate(),
            (Terminate{target.in_request, 46, Header::for_untagged(Opcode::read_request, Msn::first), read}));
        EXPECT_THAT(victim.opcodes(), ElementsAre(Opcode::terminate));
    }
}

TEST(Faults, AnAtomicOutsideItsGrantMisalignedOrUnknownChangesNothing) {
    std::vector<BadTarget> targets = bad_targets();
    targets.resize(6);  // The last two hold eight bytes.
    targets.push_back({Victim{}.open.key(), Iova{0x1004}, {}, Fault::stream_catastrophic});
    for (const BadTarget& target : targets) {
        Victim victim;
        victim.request(Opcode::atomic_request,
                       AtomicRequest{1, target.stag, target.offset, AtomicOperation::fetch_add(1)}.emit());
        EXPECT_EQ(victim.fault(), target.in_request);
        for (const Buffer& buffer : victim.buffers) EXPECT_EQ(buffer.bytes, Bytes(64));
    }
    Victim victim;
    victim.request(Opcode::atomic_request, join(hex("00000001"), Bytes(48)));
    EXPECT_EQ(victim.fault(), Fault::unexpected_opcode);
}

TEST(Faults, EachBadHeaderHasItsCode) {
    const std::vector<std::tuple<Header, std::size_t, Fault>> cases{
        {{.tagged = true, .ddp_version = 0, .opcode = Opcode::write}, 0, Fault::tagged_invalid_version},
        {{.ddp_version = 2}, 0, Fault::untagged_invalid_version},
        {{.rdmap_version = 0}, 0, Fault::invalid_rdmap_version},
        {{.opcode = Opcode{12}}, 0, Fault::unexpected_opcode},
        {{.tagged = true, .opcode = Opcode::send}, 0, Fault::unexpected_opcode},
        {{.opcode = Opcode::write}, 0, Fault::unexpected_opcode},
        {{.queue = Queue::request}, 0, Fault::unexpected_opcode},
        {{.queue = Queue{4}}, 0, Fault::invalid_queue},
        {{.msn = Msn{0}}, 1, Fault::invalid_msn},
        {{.msn = Msn{2}}, 1, Fault::invalid_msn},
        {{.message_offset = 65}, 1, Fault::invalid_offset},
        {{.message_offset = 0xffff'ffff}, 2, Fault::invalid_offset},
        {{}, 65, Fault::message_too_long},
        {{.opcode = Opcode::send_invalidate, .stag = STag{0x4200}}, 0, Fault::protection_cannot_invalidate},
        {{.opcode = Opcode::send_invalidate, .stag = Victim{}.open.key()},
         0,
         Fault::protection_cannot_invalidate},
        {{.tagged = true, .opcode = Opcode::read_response}, 0, Fault::unexpected_opcode},
        {Header::for_untagged(Opcode::read_request, Msn::first), 27, Fault::stream_catastrophic},
        {Header::for_untagged(Opcode::atomic_response, Msn::first), 12, Fault::no_buffer},
        {Header::for_untagged(Opcode::immediate, Msn::first), 4, Fault::stream_catastrophic},
    };
    for (const auto& [header, size, fault] : cases) {
        Victim victim;
        victim.post_receive({victim.open.whole()});
        victim.inject(header, Bytes(size));
        EXPECT_EQ(victim.terminate(), (Terminate{fault, header.size() + size, header})) << header.describe();
        EXPECT_THAT(victim.statuses(), ElementsAre(testing::Ne(IBV_WC_SUCCESS)));
    }
}

TEST(Faults, ASendNeedsAReceiveEvenIfItIsEmpty) {
    Victim victim;
    victim.inject(Header{});
    EXPECT_EQ(victim.fault(), Fault::no_buffer);
    EXPECT_EQ(victim.sent.back().emit(), hex("4147 00000000 00000002 00000001 00000000  1202c000 0012  4143 "
                                             "00000000 00000000 00000001 00000000"));
}

TEST(Faults, AUlpduShorterThanItsHeaderEndsTheStream) {
    for (const std::size_t size : {0, 13, 17}) {
        Victim victim;
        victim.inject(Bytes(size));
        EXPECT_EQ(victim.terminate(), Terminate{Fault::ddp_catastrophic});
    }
}

TEST(Faults, ABadCrcPlacesNothing) {
    Victim victim;
    mpa::Framer framer{{}};
    Bytes fpdu = frame(
        framer,
        Segment{Header::for_tagged(Opcode::write, victim.open.key(), victim.open.iova()), random_bytes(8)}
            .emit());
    fpdu.back() ^= std::byte{1};
    victim.endpoint.on_bytes(fpdu);
    EXPECT_EQ(victim.terminate(), Terminate{Fault::bad_crc});
    EXPECT_EQ(victim.open.bytes, Bytes(64));
}

TEST(Faults, MoreReadsThanIrdAreRefused) {
    Victim victim;
    const ReadRequest read{STag{5}, Iova{0}, 1, victim.open.key(), victim.open.iova()};
    victim.request(Opcode::read_request, read.emit());
    victim.request(Opcode::read_request, read.emit());
    EXPECT_FALSE(victim.endpoint.ending());
    victim.request(Opcode::read_request, read.emit());
    EXPECT_EQ(victim.fault(), Fault::no_buffer);
}

TEST(Faults, ExtensionsThatAreOffAreUnexpectedOpcodes) {
    for (const auto& [opcode, size] : {std::pair{Opcode::atomic_request, 52}, {Opcode::immediate, 8}}) {
        Victim victim{{.atomics = false, .immediate_data = false}};
        victim.request(opcode, Bytes(size));
        EXPECT_EQ(victim.fault(), Fault::unexpected_opcode);
    }
}

TEST(Faults, AReadResponseMayFillOnlyItsSinkAndMustFillAllOfIt) {
    const Key sink = Victim{}.closed.key();
    for (const auto& [stag, offset, size, fault] :
         {std::tuple{Victim{}.open.key(), 0x1008, 8, Fault::tagged_invalid_stag},
          {sink, 0x1007, 8, Fault::tagged_bounds},
          {sink, 0x1008, 9, Fault::tagged_bounds},
          {sink, 0x1008, 0, Fault::stream_catastrophic}}) {
        Victim victim;
        victim.post({.operation = Operation::read}, {victim.closed.part(8, 8)});
        victim.transmit();
        victim.inject(Header::for_tagged(Opcode::read_response, stag, Iova(offset)), random_bytes(size));
        EXPECT_EQ(victim.fault(), fault);
        EXPECT_EQ(victim.closed.bytes, Bytes(64));
        EXPECT_THAT(victim.statuses(), ElementsAre(IBV_WC_WR_FLUSH_ERR));
    }
}

TEST(Faults, ARegionThatGoesInMidResponseIsQuotedAsFarAsItGot) {
    Victim victim;
    const Buffer& large = victim.add(Bytes(400'000));
    const Key key = large.key();
    victim.request(Opcode::read_request, ReadRequest{STag{5}, Iova{0}, 400'000, key, large.iova()}.emit());
    victim.transmit();
    const auto done = static_cast<std::uint32_t>(victim.sent.size() * victim.sent[0].payload.size());
    ASSERT_TRUE(victim.memory.remove(*large.region));
    EXPECT_EQ(victim.terminate().value_or(Terminate{}).read_request,
              (ReadRequest{STag{5}, Iova{done}, 400'000 - done, key, Iova{0x1000} + done}));
}

TEST(Faults, APeersTerminateBlamesTheRightRequestAndIsNotAnswered) {
    Pair pair;
    const Buffer& local = pair.a.add(Bytes(8));
    pair.a.post(aimed(Operation::read, pair.b.add(Bytes(8))), {local.whole()});
    pair.a.post(aimed(Operation::read, pair.b.add(Bytes(4))), {local.whole()}, false);
    pair.a.post({}, {}, false);
    pair.a.post_receive({});
    pair.run_until_idle();
    EXPECT_THAT(pair.a.statuses(), ElementsAre(IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR,
                                               IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR));
    EXPECT_THAT(pair.a.recorder.events, ElementsAre(IBV_EVENT_QP_FATAL));
    EXPECT_EQ(pair.a.fault(), std::nullopt);
    EXPECT_THAT(
        describe(pair.a.endpoint.ending().value_or(Ending{})),
        HasSubstr("the peer sent Terminate: RDMAP remote protection error: base or bounds violation"));
}

TEST(Faults, ABadLocalKeyFailsItsOwnRequestAfterTheEarlierOnes) {
    Pair pair;
    const Buffer& local = pair.a.add(Bytes(8));
    pair.a.post(aimed(Operation::read, pair.b.add(Bytes(8))), {local.whole()});
    pair.a.post({}, {local.part(1, 8)});
    pair.a.post({});
    pair.run_until_idle();
    EXPECT_THAT(pair.a.statuses(), ElementsAre(IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR));
    EXPECT_EQ(pair.a.terminate(), Terminate{Fault::local_catastrophic});
    EXPECT_EQ(pair.b.qp.state(), IBV_QPS_ERR);
}

TEST(Faults, AFailedNegotiationEndsInTheTerminateOfRfc6581) {
    for (const auto& [mismatch, fault] : {std::pair{mpa::Mismatch::insufficient_ird, Fault::insufficient_ird},
                                          {mpa::Mismatch::no_matching_rtr, Fault::no_matching_rtr}}) {
        Side side{{.rtr = mpa::Rtr::read, .mismatch = mismatch}};
        EXPECT_EQ(side.fault(), fault);
        EXPECT_EQ(side.sent.size(), 1);
    }
}

// A few bytes of sound traffic are changed, and there is no CRC to catch that.
TEST(Faults, DamagedTrafficTouchesOnlyWhatWasGrantedAndCompletesEachRequestOnce) {
    for (unsigned seed = 1; seed <= 1500; ++seed) {
        std::mt19937 random{seed};
        Pair pair{{.framing = {.crc = false}}};
        Buffer& arena = pair.b.add(Bytes(48), 0);
        const Buffer granted{
            {}, pair.b.memory.add_region({Node::pd, &arena.bytes[16], 16, Iova{0}, all_rights}).value()};
        const Buffer& local = pair.a.add(random_bytes(16));
        pair.b.post_receive({granted.part(0, 16)});
        for (const Operation operation :
             {Operation::write, Operation::send, Operation::read, Operation::fetch_add}) {
            pair.a.post(aimed(operation, granted),
                        {local.part(0, operation == Operation::fetch_add ? 8 : 16)});
        }
        const auto damaged = [&](Bytes bytes) {
            if (!bytes.empty() && random() % 4 != 0)
                bytes[random() % bytes.size()] ^= static_cast<std::byte>(1 << random() % 8);
            return bytes;
        };
        pair.b.endpoint.on_bytes(damaged(pair.a.transmit()));
        pair.a.endpoint.on_bytes(damaged(pair.b.transmit()));
        pair.a.qp.set_state(IBV_QPS_ERR);
        pair.b.qp.set_state(IBV_QPS_ERR);
        ASSERT_EQ(pair.a.poll().size(), 4) << "seed " << seed;
        ASSERT_EQ(pair.b.poll().size(), 1) << "seed " << seed;
        std::fill_n(&arena.bytes[16], 16, std::byte{});
        ASSERT_EQ(arena.bytes, Bytes(48)) << "seed " << seed;
    }
}

TEST(Faults, SiwsMirroredTerminateBlamesTheRightRead) {
    Pair pair;
    pair.a.post(aimed(Operation::read, pair.b.add(Bytes(4))), {pair.a.add(Bytes(8)).whole()});
    pair.run_until_idle();
    Bytes body = pair.b.sent.at(0).payload;
    store_be<std::uint32_t>(body, 0, 0x1001'0700);  // 0/1/0x01 with M, D and R, as siw lays them out.

    Pair again;
    again.a.post(aimed(Operation::read, again.b.add(Bytes(4))), {again.a.add(Bytes(8)).whole()});
    again.a.transmit();
    again.a.inject(Header::for_untagged(Opcode::terminate, Msn::first), body);
    EXPECT_THAT(again.a.statuses(), ElementsAre(IBV_WC_REM_ACCESS_ERR));
    EXPECT_THAT(
        describe(again.a.endpoint.ending().value_or(Ending{})),
        HasSubstr("base or bounds violation (0/1/0x01, RFC 5040 §4.8), in a Read Request for 8 bytes"));
}

TEST(Faults, APeerCannotInvalidateARegionThatOtherStreamsShare) {
    Pair pair;
    const Buffer& shared = pair.b.add(Bytes(8));
    pair.b.post_receive({});
    pair.a.post({.invalidates = true, .invalidate_key = shared.key()});
    pair.run_until_idle();
    EXPECT_EQ(pair.b.fault(), Fault::protection_cannot_invalidate);
}

}  // namespace
}  // namespace weft::test
