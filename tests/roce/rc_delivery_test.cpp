// How RC delivers over a network that loses, delays and congests, in the simulator.
#include "tests/roce/simulator.hpp"

namespace weft::roce::test {
namespace {

// Requests of every kind and of awkward sizes. Each has its own place, the same in both memories.
class Workload {
public:
    Workload(Node& from, Node& to, std::uint32_t start, std::mt19937& random)
        : from_(from), to_(to), counter_(start) {
        to.words[counter_ / 8] = 0;
        for (std::uint32_t at = start + 8; at < start + 300'000;) {
            const auto operation =
                std::array{send, write, write, read, fetch_add, atomic_write}.at(random() % 6);
            const auto length = std::array{0U, 1U, 255U, 256U, 1025U, 4096U, 8193U, 40'001U}.at(random() % 8);
            SendRequest request = operation == fetch_add ? remote(operation, to, 8, counter_)
                                                         : remote(operation, to, length, at);
            if (operation == atomic_write) request.length = 8;
            request.id = request.immediate = at;
            request.has_immediate = !request.awaits_response() && random() % 2 == 0;
            request.fenced = random() % 8 == 0;
            if (operation == send || request.has_immediate) to.post_receive(at, length);
            from.post(request, at);
            requests_.push_back(request);
            at += request.length / 8 * 8 + 8;
        }
    }

    void check() {
        const auto sends = Node::poll(from_.send_cq);
        const auto receives = Node::poll(to_.receive_cq);
        ASSERT_EQ(sends.size(), requests_.size());
        std::size_t received = 0;
        std::uint64_t additions = 0;
        for (std::size_t i = 0; i < sends.size(); ++i) {
            const SendRequest& request = requests_[i];
            ASSERT_EQ(sends[i].status, IBV_WC_SUCCESS);
            ASSERT_EQ(sends[i].wr_id, request.id);
            ASSERT_TRUE(request.is_atomic() ? from_.words[request.id / 8] == additions++
                                            : same(from_, request.id, to_, request.id, request.length))
                << i;
            if (request.operation != send && !request.has_immediate) continue;
            const ibv_wc& wc = receives.at(received++);
            ASSERT_EQ(std::tuple(wc.wr_id, wc.byte_len), std::tuple(request.id, request.length));
            ASSERT_TRUE(!request.has_immediate || ntohl(wc.imm_data) == request.immediate);
        }
        EXPECT_EQ(received, receives.size());
        EXPECT_EQ(to_.words[counter_ / 8], additions);
    }

private:
    Node& from_;
    Node& to_;
    std::uint32_t counter_;
    std::vector<SendRequest> requests_;
};

TEST(Rc, DeliversExactDataAndRunsEachAtomicOnceOverABadNetwork) {
    for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        Pair pair{{.mtu = static_cast<ibv_mtu>(1 + seed % 5),
                   .first_psn = mask_24 - seed,
                   .depth = static_cast<std::uint8_t>(1 + seed % 7),
                   .ipv6 = seed % 2 == 0,
                   .seed = seed}};
        pair.loss = std::array{0U, 1U, 5U, 15U}.at(seed % 4);
        if (seed % 3 == 0) pair.duplication = pair.reordering = pair.damage = pair.marking = 3;
        Workload forth{pair.a, pair.b, 0, pair.random};
        Workload back{pair.b, pair.a, 500'000, pair.random};
        pair.run();
        forth.check();
        back.check();
        EXPECT_EQ(pair.a.counters[Counter::retransmission] != 0, pair.loss + pair.damage != 0);
    }
}

TEST(Rc, OneAckAnswersABurst) {
    Pair pair;
    for (int i = 0; i < 20; ++i) pair.a.post(remote(write, pair.b, 64));
    pair.run();
    EXPECT_EQ(statuses(pair.a.send_cq), Statuses(20, IBV_WC_SUCCESS));
    EXPECT_EQ(pair.count(Kind::acknowledge), 1U);
    EXPECT_EQ(pair.trace.back().msn, 20U);
}

TEST(Rc, AGapGetsOneNakAndNeedsNoTimeout) {
    Pair pair;
    pair.drop = [&](const Packet&) { return pair.trace.size() == 3; };
    pair.a.post(remote(write, pair.b, 20 * 1024));
    pair.run();
    EXPECT_TRUE(same(pair.a, 0, pair.b, 0, 20 * 1024));
    EXPECT_EQ(std::ranges::count(pair.trace, Syndrome::of(Nak::sequence), &Packet::syndrome), 1);
    EXPECT_EQ(pair.a.counters[Counter::ack_timeout], 0U);
}

TEST(Rc, TotalLossEndsInRetryExceeded) {
    for (const std::uint8_t retries : {0, 7}) {
        Pair pair{{.retry_cnt = retries}};
        pair.loss = 100;
        pair.a.post(remote(write, pair.b, 64));
        pair.a.post(remote(read, pair.b, 64));
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), (Statuses{IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR}));
        EXPECT_EQ(pair.now - Instant{}, (retries + 1) * 2 * time_of(14));
        EXPECT_LE(pair.trace.size(), 2U + 2 * retries);
        EXPECT_EQ(pair.a.endpoint.deadline(), never);
    }
}

TEST(Rc, LossToAnOverflowSpendsNoRetryButOtherLossDoes) {
    for (const Operation operation : {write, read}) {
        Pair pair{{.retry_cnt = 0}};
        LocalCauses causes;
        pair.causes = [&] { return causes; };
        pair.drop = [&](const Packet&) {
            if (pair.now > Instant{2s}) return false;
            causes.overflowed_at = pair.now + 1us;
            return true;
        };
        pair.a.post(remote(operation, pair.b, 50'000));
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), Statuses{IBV_WC_SUCCESS});

        const Instant start = pair.now;
        pair.loss = 100;
        pair.a.post(remote(operation, pair.b, 8));
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), Statuses{IBV_WC_RETRY_EXC_ERR});
        EXPECT_EQ(pair.now - start, 2 * time_of(14));
    }
}

// The first ACK comes after the overflow that took the second packet.
TEST(Rc, ProgressDoesNotHideAnEarlierOverflow) {
    Pair pair{{.retry_cnt = 0}};
    pair.causes = [] { return LocalCauses{.overflowed_at = Instant{1us}}; };
    pair.drop = [&](const Packet&) { return pair.trace.size() == 2; };
    pair.a.post(remote(write, pair.b, 8));
    pair.a.post(remote(write, pair.b, 8));
    pair.run();
    EXPECT_EQ(statuses(pair.a.send_cq), Statuses(2, IBV_WC_SUCCESS));
}

TEST(Rc, ANotificationExcusesOneTry) {
    for (const bool path_recovers : {false, true}) {
        Pair pair{{.retry_cnt = 0}};
        pair.drop = [&](const Packet& packet) {
            return packet.service == Service::rc && (!path_recovers || pair.trace.size() == 1);
        };
        pair.a.post(remote(write, pair.b, 64));
        pair.b.endpoint.notify_of_congestion();
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), Statuses{path_recovers ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR});
        EXPECT_EQ(pair.count(Kind::write), 2U);
    }
}

TEST(Rc, TheLastTryLastsUntilItsPacketsHaveLeftAndBeenRead) {
    for (const LocalCauses late :
         {LocalCauses{.is_queued = true}, LocalCauses{.read_up_to = Instant::min()}}) {
        Pair pair{{.retry_cnt = 0}};
        pair.loss = 100;
        pair.causes = [&] { return pair.now < Instant{5s} ? late : LocalCauses{}; };
        pair.a.post(remote(write, pair.b, 64));
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), Statuses{IBV_WC_RETRY_EXC_ERR});
        EXPECT_GE(pair.now, Instant{5s});
        EXPECT_LE(pair.now, Instant{5s + 2 * time_of(14)});
        EXPECT_EQ(pair.trace.size(), 1U);
    }
}

TEST(Rc, ASendWaitsForAReceiveAsOftenAsAllowed) {
    Pair limited{{.rnr_retry = 3}};
    limited.a.post({.length = 3000});
    limited.run();
    EXPECT_EQ(statuses(limited.a.send_cq), Statuses{IBV_WC_RNR_RETRY_EXC_ERR});
    EXPECT_EQ(limited.a.counters[Counter::rnr_nak_received], 4U);
    EXPECT_EQ(limited.now - Instant{}, 3 * rnr_delay(12) + 4 * 100us);
    EXPECT_EQ(limited.b.qp.state(), IBV_QPS_RTS);

    Pair patient;
    SendRequest request = remote(write, patient.b, 3000);
    request.has_immediate = true;
    patient.a.post(request);
    patient.run(2s);
    patient.b.post_receive(0, 0);
    patient.run();
    EXPECT_EQ(statuses(patient.a.send_cq), Statuses{IBV_WC_SUCCESS});
    EXPECT_EQ(Node::poll(patient.b.receive_cq).at(0).byte_len, 3000U);
}

TEST(Rc, TheWindowFitsASmallBuffer) {
    for (const Operation operation : {write, read}) {
        Pair pair{{.mtu = IBV_MTU_256, .depth = 16}};
        pair.buffer = 48;
        pair.a.post(remote(operation, pair.b, Node::memory_size));
        pair.run();
        EXPECT_TRUE(same(pair.a, 0, pair.b, 0, Node::memory_size));
        EXPECT_LT(pair.trace.size(), Node::memory_size / 256 * 5 / 4);
    }
}

TEST(Rc, APathThatTurnsSlowerThanTheEarlyRetryIsLearnt) {
    for (const Operation operation : {write, read}) {
        for (const Duration delay : {4500us, 12'000us, 40'000us}) {
            Pair pair{{.mtu = IBV_MTU_256, .depth = 16}};
            const auto transfer = [&] {
                pair.a.post(remote(operation, pair.b, Node::memory_size / 4));
                pair.run();
                EXPECT_EQ(statuses(pair.a.send_cq), Statuses{IBV_WC_SUCCESS});
                return pair.a.counters[Counter::retransmission];
            };
            EXPECT_EQ(transfer(), 0U);
            pair.delay = delay;
            const std::uint64_t while_learning = transfer();
            EXPECT_LE(pair.a.counters[Counter::ack_timeout], 8U);
            EXPECT_EQ(transfer(), while_learning);
        }
    }
}

TEST(Rc, LossesDoNotLengthenTheWaitForTheNext) {
    Pair pair;
    pair.drop = [&](const Packet&) { return pair.trace.size() % 3 == 1; };
    for (int i = 0; i < 10; ++i) {
        pair.a.post(remote(write, pair.b, 64));
        pair.run();
    }
    EXPECT_EQ(pair.now - Instant{}, 10 * (8ms + 2 * pair.delay));
}

// The requester has tried again just before its answer came, and then tells the peer that it is done.
TEST(Rc, ARepeatedReadWhoseKeyHasGoneFailsOnlyIfItIsStillAwaited) {
    for (const bool awaited : {false, true}) {
        Pair pair{{.first_psn = 0}};
        Region* lent =
            pair.b.table.add_region({PdId{1}, pair.b.memory.data(), 64, Iova{0}, IBV_ACCESS_REMOTE_READ})
                .value();
        const Key key = lent->key;
        pair.drop = [&](const Packet& packet) {
            return awaited && packet.layout().kind == Kind::read_response;
        };
        pair.a.post({.operation = read, .length = 64, .remote_key = key});
        pair.run(1ms);
        ASSERT_TRUE(pair.b.table.remove(*lent));
        if (!awaited) pair.inject({.opcode = Opcode::read_request, .key = key, .length = 64});
        pair.a.post(remote(write, pair.b, 8));
        pair.run();
        EXPECT_EQ(statuses(pair.a.send_cq), awaited ? (Statuses{IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR})
                                                    : Statuses(2, IBV_WC_SUCCESS));
        EXPECT_EQ(pair.count(Kind::read_response), 1U);
        EXPECT_EQ(pair.b.qp.state(), IBV_QPS_RTS);
    }
}

// If it were answered, keys could be guessed at no cost.
TEST(Rc, ARepeatedReadUnderAnotherKeyGetsNoAnswer) {
    Pair pair{{.first_psn = 0}};
    pair.a.post(remote(read, pair.b, 0));
    pair.a.post({.operation = read, .remote_key = Key{1}});
    pair.run();
    const std::size_t before = pair.trace.size();
    pair.inject({.opcode = Opcode::read_request, .psn = Psn{0}, .key = Key{1}, .length = 64});
    pair.inject({.opcode = Opcode::read_request, .psn = Psn{1}, .key = pair.b.key, .length = 64});
    pair.run();
    EXPECT_EQ(pair.trace.size(), before + 2);
    EXPECT_EQ(pair.b.counters[Counter::bad_request], 2U);
}

TEST(Rc, CongestionMarksShrinkTheWindow) {
    for (const unsigned marking : {0, 100}) {
        Pair pair;
        pair.marking = marking;
        pair.a.post(remote(write, pair.b, Node::memory_size));
        pair.run();
        EXPECT_EQ(pair.a.counters[Counter::cnp_received] != 0, marking != 0);
        EXPECT_EQ(pair.most_in_flight, marking == 0 ? Window::usual_limit : Window::initial);
    }
}

}  // namespace
}  // namespace weft::roce::test
