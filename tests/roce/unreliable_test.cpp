// UC and UD between two QPs, in the simulator.
#include "tests/roce/simulator.hpp"

namespace weft::roce::test {
namespace {

TEST(Uc, AMessageThatLosesAPacketIsDroppedWhole) {
    for (std::size_t lost = 1; lost <= 3; ++lost) {
        Pair pair{{.service = Service::uc}};
        pair.drop = [&](const Packet&) { return pair.trace.size() == lost; };
        pair.b.post_receive(0, 3000);
        pair.a.post({.length = 3000});
        pair.a.post({.length = 2500}, 8000);
        pair.a.post(remote(write, pair.b, 2000, 50'000), 50'000);
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), Statuses(3, IBV_WC_SUCCESS));
        EXPECT_EQ(Node::poll(pair.b.receive_cq).at(0).byte_len, 2500U);
        EXPECT_TRUE(same(pair.a, 8000, pair.b, 0, 2500) && same(pair.a, 50'000, pair.b, 50'000, 2000));
        EXPECT_EQ(pair.count(Kind::acknowledge), 0U);
    }
}

TEST(Ud, AReceiveBeginsWithTheIpHeader) {
    for (const bool ipv6 : {false, true}) {
        Pair pair{{.service = Service::ud, .ipv6 = ipv6}};
        pair.b.post_receive(0, 140);
        pair.a.post({.length = 100});
        pair.run();
        const ibv_wc wc = Node::poll(pair.b.receive_cq).at(0);
        EXPECT_EQ(std::tuple(wc.byte_len, wc.wc_flags, wc.src_qp),
                  std::tuple(140U, IBV_WC_GRH, pair.a.qp.number()));
        EXPECT_TRUE(same(pair.a, 0, pair.b, 40, 100));
        EXPECT_EQ(std::memcmp(&pair.b.memory[ipv6 ? 8 : 32], pair.a.address.ip.data(), ipv6 ? 16 : 4), 0);
        EXPECT_EQ(load_be<std::uint16_t>(pair.b.memory, ipv6 ? 4 : 30),
                  ipv6 ? 132 : 0xb651);  // Length, checksum.
    }
}

TEST(Ud, MistakesCostOneMessage) {
    Pair pair{{.service = Service::ud}};
    pair.b.post_receive(0, 140);
    for (const std::uint32_t qkey : {Node::qkey + 1, Node::qkey, 0x8000'0000}) {
        pair.a.destination.qkey = qkey;
        pair.a.post({.length = qkey == Node::qkey ? 101U : 100U});
    }
    pair.a.post({.length = 1025});
    pair.a.post({.length = 1});
    pair.run();
    EXPECT_EQ(pair.b.counters[Counter::bad_qkey], 1U);
    EXPECT_EQ(pair.b.counters[Counter::bad_length], 1U);
    EXPECT_EQ(statuses(pair.b.receive_cq), Statuses{IBV_WC_SUCCESS});
    const auto sent = statuses(pair.a.send_cq);
    EXPECT_EQ(Statuses(sent.begin() + 3, sent.end()), (Statuses{IBV_WC_LOC_LEN_ERR, IBV_WC_WR_FLUSH_ERR}));
    EXPECT_EQ(pair.a.qp.state(), IBV_QPS_SQE);
    EXPECT_TRUE(pair.a.move_to(IBV_QPS_RTS));
}

}  // namespace
}  // namespace weft::roce::test
