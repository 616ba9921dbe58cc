// What RC refuses, and what each state of a QP allows, in the simulator.
#include "tests/roce/simulator.hpp"

namespace weft::roce::test {
namespace {

TEST(Rc, ARefusedRequestFailsBothSidesAndTouchesNothing) {
    struct Case {
        Operation operation;
        std::uint32_t length;
        std::uint64_t at;
        ibv_wc_status status;
        Events events;
    };
    for (const Case& test : std::vector<Case>{
             {write, 5000, Node::memory_size - 4999, IBV_WC_REM_ACCESS_ERR, {IBV_EVENT_QP_ACCESS_ERR}},
             {read, 5000, Node::memory_size - 4999, IBV_WC_REM_ACCESS_ERR, {IBV_EVENT_QP_ACCESS_ERR}},
             {fetch_add, 8, Node::memory_size, IBV_WC_REM_ACCESS_ERR, {IBV_EVENT_QP_ACCESS_ERR}},
             {compare_swap, 8, 4, IBV_WC_REM_INV_REQ_ERR, {IBV_EVENT_QP_REQ_ERR}},
             {atomic_write, 8, 4, IBV_WC_REM_INV_REQ_ERR, {IBV_EVENT_QP_REQ_ERR}},
             {atomic_write, 8, Node::memory_size, IBV_WC_REM_ACCESS_ERR, {IBV_EVENT_QP_ACCESS_ERR}},
             {send, 101, 0, IBV_WC_REM_INV_REQ_ERR, {}}}) {
        Pair pair;
        const auto before = pair.b.words;
        pair.b.post_receive(0, 100);
        pair.a.post(remote(read, pair.b, 3000));
        pair.a.post(remote(test.operation, pair.b, test.length, test.at));
        pair.a.post(remote(write, pair.b, 8));
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), (Statuses{IBV_WC_SUCCESS, test.status, IBV_WC_WR_FLUSH_ERR}));
        EXPECT_EQ(statuses(pair.b.receive_cq),
                  Statuses{test.events.empty() ? IBV_WC_LOC_LEN_ERR : IBV_WC_WR_FLUSH_ERR});
        EXPECT_EQ(pair.b.events, test.events);
        EXPECT_TRUE(pair.b.words == before);
    }
}

TEST(Rc, AMalformedRequestIsNakedAsInvalid) {
    const std::vector<std::byte> payload(2048);
    for (const auto& [opcode, size] : std::vector<std::pair<Opcode, std::size_t>>{{Opcode::send_middle, 1024},
                                                                                  {Opcode::send_first, 1000},
                                                                                  {Opcode::send_only, 2048},
                                                                                  {Opcode::write_only, 12},
                                                                                  {Opcode::write_first, 1024},
                                                                                  {Opcode::read_request, 4},
                                                                                  {Opcode{21}, 0}}) {
        Pair pair{{.first_psn = 0}};
        pair.b.post_receive(0, 4096);
        pair.inject({.opcode = opcode, .key = pair.b.key, .length = 8}, std::span{payload}.first(size));
        pair.run();
        EXPECT_EQ(pair.trace.back().syndrome, Syndrome::of(Nak::invalid_request)) << static_cast<int>(opcode);
    }
}

TEST(Rc, MoreReadsThanTheDepthAreRefused) {
    const std::map<std::uint8_t, std::uint32_t> rounded{{0, 0}, {1, 1},   {2, 2},    {3, 4},
                                                        {5, 8}, {17, 32}, {255, 256}};
    for (const auto& [depth, served] : rounded) {
        Pair pair{{.first_psn = 0, .depth = depth}};
        for (std::uint32_t psn = 0; psn <= served; ++psn)
            pair.inject({.opcode = Opcode::read_request, .psn = Psn{psn}});
        pair.run();
        EXPECT_EQ(pair.count(Kind::read_response), served);
        EXPECT_EQ(pair.trace.back().syndrome, Syndrome::of(Nak::invalid_request));
    }
}

TEST(Rc, AWriteWithImmediateAndABadKeyFailsItsReceiveButOnUcLeavesIt) {
    for (const Service service : {Service::rc, Service::uc}) {
        Pair pair{{.service = service, .first_psn = 0}};
        const std::vector<std::byte> payload(12);
        pair.b.post_receive(0, 8);
        for (const Key key : {Key{~number(pair.b.key)}, pair.b.key}) {
            pair.inject(
                {.service = service, .opcode = Opcode::write_only_immediate, .key = key, .length = 12},
                payload);
        }
        pair.run();
        EXPECT_EQ(statuses(pair.b.receive_cq),
                  Statuses{service == Service::rc ? IBV_WC_LOC_ACCESS_ERR : IBV_WC_SUCCESS});
    }
}

TEST(Rc, APacketFromAnotherHostIsDropped) {
    Pair pair{{.first_psn = 0}};
    pair.a.destination.path.source = Address::parse("192.0.2.9").value();
    pair.inject({.opcode = Opcode::write_only});
    pair.run();
    EXPECT_EQ(pair.trace.size(), 1U);
    EXPECT_EQ(pair.b.counters[Counter::bad_source], 1U);
}

TEST(Rc, RandomPacketsNeverReachMemoryWithoutItsKey) {
    const std::vector<std::byte> payload(1024);
    for (unsigned seed = 0; seed < 60; ++seed) {
        Pair pair{{.first_psn = 0, .seed = seed}};
        const auto before = pair.b.words;
        pair.b.post(remote(write, pair.a, 5000));
        for (int i = 0; i < 30; ++i) {
            const auto next = [&](unsigned bound) {
                return static_cast<std::uint32_t>(pair.random() % bound);
            };
            pair.inject(
                {.opcode = static_cast<Opcode>(next(24)),
                 .psn = to_psn(next(8) - 2),
                 .key = Key{next(4)},
                 .length = next(3) * 1024,
                 .syndrome = {static_cast<Syndrome::Type>(next(4)), static_cast<std::uint8_t>(next(5))}},
                std::span{payload}.first(std::size_t{next(2)} * 1024));
        }
        pair.run();
        EXPECT_TRUE(pair.b.words == before);
        EXPECT_EQ(statuses(pair.b.send_cq).size(), 1U);
    }
}

TEST(Rc, LocalRequestsKeepTheirPlaceAndRunOnce) {
    Pair pair;
    Region* region = pair.a.table.add_fast_region(PdId{1}, 1).value();
    const Remap remap{
        .key = region->key, .access = remote_access, .length = 64, .list = {{pair.a.memory.data()}, 4096}};
    pair.drop = [&](const Packet&) { return pair.trace.size() == 1; };
    pair.a.post(remote(write, pair.b, 64));
    pair.a.post({.operation = fast_register, .remap = &remap});
    pair.a.post(remote(write, pair.b, 64));
    pair.run();
    EXPECT_EQ(statuses(pair.a.send_cq), Statuses(3, IBV_WC_SUCCESS));

    pair.a.post_receive(0, 64);
    pair.b.post({.invalidates = true, .invalidate_key = region->key, .length = 64});
    pair.run();
    EXPECT_EQ(Node::poll(pair.a.receive_cq).at(0).invalidated_rkey, number(region->key));
    EXPECT_FALSE(region->valid);

    pair.a.post(remote(write, pair.b, 64));
    pair.a.post(remote(write, pair.b, 64), Node::memory_size);
    pair.run();
    EXPECT_EQ(statuses(pair.a.send_cq), (Statuses{IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR}));
}

TEST(States, DrainingFinishesWhatWasBegunAndHoldsTheRest) {
    Pair pair;
    pair.a.post(remote(write, pair.b, 100'000));
    pair.a.post(remote(write, pair.b, 8));
    pair.run(1us);
    pair.a.attributes.en_sqd_async_notify = 1;
    ASSERT_TRUE(pair.a.move_to(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY));
    EXPECT_EQ(pair.a.events, Events{});
    pair.run();
    EXPECT_EQ(pair.a.events, Events{IBV_EVENT_SQ_DRAINED});
    EXPECT_EQ(statuses(pair.a.send_cq).size(), 1U);
    ASSERT_TRUE(pair.a.move_to(IBV_QPS_RTS));
    pair.run();
    EXPECT_EQ(statuses(pair.a.send_cq).size(), 1U);
}

TEST(States, EachChangeTakesItsOwnAttributes) {
    Pair pair;
    Node& node = pair.a;
    EXPECT_TRUE(node.move_to(IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER));
    node.attributes.min_rnr_timer = 32;
    EXPECT_FALSE(node.move_to(IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER));
    EXPECT_FALSE(node.move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN));
    EXPECT_FALSE(node.move_to(IBV_QPS_INIT));

    EXPECT_TRUE(node.move_to(IBV_QPS_RESET));
    const int needed = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    EXPECT_FALSE(node.move_to(IBV_QPS_INIT, needed & ~IBV_QP_PORT));
    EXPECT_FALSE(node.move_to(IBV_QPS_INIT, needed | IBV_QP_QKEY));
    EXPECT_FALSE(node.move_to(IBV_QPS_RTS));
    pair.a.connect(pair.b, {});
    pair.a.post(remote(write, pair.b, 8));
    pair.run();
    EXPECT_EQ(statuses(pair.a.send_cq), Statuses{IBV_WC_SUCCESS});
}

// librdmacm leaves such attributes when it disconnects. The build with UBSan sees a read of such an enum.
TEST(Rc, AttributesOutsideTheMaskMayHoldAnything) {
    Pair pair;
    ibv_qp_attr change{};
    std::memset(&change, 0x55, sizeof change);
    EXPECT_TRUE(pair.a.endpoint.check_modify(change, IBV_QP_STATE, IBV_QPS_ERR));
}

}  // namespace
}  // namespace weft::roce::test
