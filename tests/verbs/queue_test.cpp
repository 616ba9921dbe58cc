// Queues and their events: selective signaling, CQs, channels, moderation and SRQs.
#include <arpa/inet.h>

#include <chrono>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

using Signaling = Pair;
using CompletionQueues = Pair;
using Channels = Alone;
using Moderation = Pair;
using SharedQueues = Pair;
using RoundedQueues = Alone;

using Clock = std::chrono::steady_clock;

const Request silent_write{.opcode = IBV_WR_RDMA_WRITE, .flags = unsignaled};
const Request signaled_write{.opcode = IBV_WR_RDMA_WRITE};

TEST_F(Signaling, UnsignaledRequestsHoldTheirSlotsLongAfterTheyAreDone) {
    const Link link = connect({.cap = {16, 16, 1, 1, 0}});
    for (int i = 0; server && i < 16; ++i) link.receive({});
    meet();
    for (int i = 0; i < 16; ++i) client ? link.post({.flags = unsignaled}) : void(link.received());
    meet();
    if (server) return;
    EXPECT_TRUE(drain(link.qp->send_cq).empty());
    for (int i = 0; i < 3; ++i) EXPECT_EQ(link.try_post(signaled_write), ENOMEM);
    EXPECT_EQ(logged("set IBV_SEND_SIGNALED on at least one request in every 16"), 1);
    EXPECT_EQ(logged(), 1);
}

TEST_F(Signaling, OneInSixteenIsEnoughOnceItIsPolled) {
    ibv_comp_channel* channel = make_channel();
    ibv_cq* cq = make_cq(1, channel);
    const Link link = connect({.cap = {16, 1, 1, 1, 0}, .send_cq = cq});
    const Buffer buffer = make_buffer(160);
    const Remote target = exchange(buffer.remote());
    if (client) {
        buffer.put(0, pattern(1, 160));
        must(ibv_req_notify_cq(cq, 0));
        for (std::size_t i = 0; i < 160; ++i) {
            const bool last = i % 16 == 15;
            link.post({IBV_WR_RDMA_WRITE,
                       {buffer.sge(i, 1)},
                       target + i,
                       last ? unsigned{IBV_SEND_SIGNALED} : unsignaled,
                       i});
            if (!last) continue;
            await_readable(channel->fd, "the first completion");
            EXPECT_EQ(link.try_post(signaled_write), ENOMEM);
            EXPECT_EQ(next_completion(cq).wr_id, i);
        }
        link.run({IBV_WR_RDMA_READ});
        EXPECT_EQ(logged(), 0);
    }
    meet();
    EXPECT_EQ(buffer.get(0, 160), pattern(1, 160));
}

TEST_F(Signaling, ACompletionFreesOnlyEarlierSlotsOfItsOwnQueue) {
    const Options options{.cap = {3, 1, 1, 1, 0}, .send_cq = make_cq(8)};
    const Link one = connect(options);
    const Link other = connect(options);
    for (int i = 0; i < 3; ++i) other.post(silent_write);
    one.post_list({silent_write, signaled_write, silent_write});
    next_completion(options.send_cq);
    EXPECT_EQ(other.try_post(signaled_write), ENOMEM);
    for (const int error : {0, 0, ENOMEM}) EXPECT_EQ(one.try_post(silent_write), error);
}

TEST_F(Signaling, SignalAllOverridesTheFlag) {
    EXPECT_EQ(connect({.signal_all = true}).run(silent_write).opcode, IBV_WC_RDMA_WRITE);
}

TEST_F(CompletionQueues, ResizingKeepsCompletionsAndRefusesToDropAny) {
    ibv_cq* cq = make_cq(4);
    const Link link = connect({.recv_cq = cq});
    const Buffer buffer = make_buffer(16);
    for (int i = 0; server && i < 16; ++i) link.receive({buffer.sge(i, 1)}, i);
    if (client) buffer.put(0, pattern(2, 16));
    const auto send = [&](std::size_t first, std::size_t end) {
        meet();
        for (std::size_t i = first; client && i < end; ++i) link.run({.sges = {buffer.sge(i, 1)}});
        if (client) link.run({IBV_WR_RDMA_READ});
        meet();
    };
    send(0, 3);
    if (server) {
        EXPECT_EQ(link.received().wr_id, 0U);
        EXPECT_EQ(ibv_resize_cq(cq, 1), EINVAL);
        EXPECT_EQ(ibv_resize_cq(cq, 0), EINVAL);
        EXPECT_EQ(ibv_resize_cq(cq, 2), 0);
        EXPECT_EQ(ibv_resize_cq(cq, 15), 0);
        EXPECT_EQ(cq->cqe, 15);
    }
    send(3, 16);
    for (std::size_t i = 1; server && i < 16; ++i) EXPECT_EQ(link.received().wr_id, i);
    EXPECT_EQ(buffer.get(0, 16), pattern(2, 16));
}

TEST_F(CompletionQueues, AnOverrunIsAnnouncedAndFailsItsQps) {
    ibv_cq* cq = make_cq(2);
    const Link link = connect({.recv_cq = cq});
    const Link bystander = connect({});
    for (int i = 0; server && i < 3; ++i) link.receive({}, i);
    meet();
    if (client) return link.post_list({{}, {}, {}});
    await_async_event(IBV_EVENT_CQ_ERR, cq);
    await_async_event(IBV_EVENT_QP_FATAL, link.qp);
    EXPECT_EQ(link.state(), IBV_QPS_ERR);
    EXPECT_EQ(bystander.state(), IBV_QPS_RTS);  // RFC 5040 §8.1.1
    EXPECT_EQ(logged("a CQ of 2 entries overran"), 1);
    EXPECT_EQ(drain(cq).size(), 2U);
    ibv_wc wc{};
    EXPECT_LT(ibv_poll_cq(cq, 1, &wc), 0);
}

TEST_F(CompletionQueues, ExtendedOnesGiveFieldsAndTimestamps) {
    ibv_cq_init_attr_ex init{.cqe = 4,
                             .wc_flags = std::uint64_t{IBV_WC_STANDARD_FLAGS} |
                                         IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                         IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
    ibv_cq_ex* cq = must(ibv_create_cq_ex(context, &init));
    const Link link = connect({.recv_cq = own(ibv_cq_ex_to_cq(cq), ibv_destroy_cq)});
    const auto device_time = [&] {
        ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
        must(ibv_query_rt_values_ex(context, &values));
        return static_cast<std::uint64_t>(values.raw_clock.tv_sec * 1'000'000'000 + values.raw_clock.tv_nsec);
    };
    ibv_poll_cq_attr how{};
    EXPECT_EQ(ibv_start_poll(cq, &how), ENOENT);
    const Buffer buffer = make_buffer(5);
    for (int i = 1; server && i <= 2; ++i) link.receive({buffer.sge()}, i);
    const std::uint64_t before = device_time();
    meet();
    if (client) {
        buffer.put(0, "hello");
        link.run({.sges = {buffer.sge()}});
        link.run({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .immediate_or_key = htonl(6)});
        link.run({IBV_WR_RDMA_READ});
    }
    meet();
    if (client) return;
    const std::uint64_t after = device_time();
    ASSERT_EQ(ibv_start_poll(cq, &how), 0);
    EXPECT_EQ(cq->wr_id, 1U);
    EXPECT_EQ(cq->status, IBV_WC_SUCCESS);
    EXPECT_EQ(buffer.get(0, ibv_wc_read_byte_len(cq)), "hello");
    EXPECT_EQ(ibv_wc_read_qp_num(cq), link.qp->qp_num);
    const std::uint64_t first = ibv_wc_read_completion_ts(cq);
    EXPECT_NEAR(ibv_wc_read_completion_wallclock_ns(cq) / 1e9, time(nullptr), 60);
    EXPECT_EQ(ibv_next_poll(cq), 0);
    EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM);
    EXPECT_EQ(ibv_wc_read_imm_data(cq), htonl(6));
    const std::uint64_t second = ibv_wc_read_completion_ts(cq);
    EXPECT_TRUE(before <= first && first <= second && second <= after);
    EXPECT_EQ(ibv_next_poll(cq), ENOENT);
    ibv_end_poll(cq);

    init.wc_flags = IBV_WC_EX_WITH_TM_INFO;
    EXPECT_EQ(error_of(ibv_create_cq_ex(context, &init)), EOPNOTSUPP);
}

// The CQ whose event is next.
ibv_cq* take_event(ibv_comp_channel* channel) {
    await_readable(channel->fd, "a completion event");
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    must(ibv_get_cq_event(channel, &cq, &cq_context));
    EXPECT_EQ(cq_context, cq->cq_context);
    ibv_ack_cq_events(cq, 1);
    return cq;
}

TEST_F(Channels, ArmingGivesOneEventForALaterCompletion) {
    ibv_comp_channel* channel = make_channel();
    ibv_cq* cq = make_cq(8, channel);
    const Link link = make_failed_qp({.recv_cq = cq});
    link.receive({});
    must(ibv_req_notify_cq(cq, 0));
    EXPECT_FALSE(is_readable(channel->fd));
    link.receive({});
    link.receive({});
    EXPECT_EQ(take_event(channel), cq);
    EXPECT_FALSE(is_readable(channel->fd));
}

TEST_F(Channels, HonourNonblocking) {
    ibv_comp_channel* channel = make_channel();
    make_nonblocking(channel->fd);
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    EXPECT_EQ(error_of(ibv_get_cq_event(channel, &cq, &cq_context)), EAGAIN);
    ibv_context* second = own(ibv_open_device(context->device), ibv_close_device);
    make_nonblocking(second->async_fd);
    ibv_async_event event{};
    EXPECT_EQ(error_of(ibv_get_async_event(second, &event)), EAGAIN);
}

TEST_F(Channels, DestroyingAnObjectWithdrawsOnlyItsOwnEvents) {
    ibv_comp_channel* channel = make_channel();
    ibv_srq* srq = make_srq(1);
    std::vector<Link> links;
    for (int i = 0; i < 3; ++i) {
        links.push_back(make_failed_qp({.send_cq = make_cq(1, channel), .srq = srq}));
        must(ibv_req_notify_cq(links.back().qp->send_cq, 0));
        links.back().post({});
    }
    for (const int doomed : {0, 2}) {
        ibv_cq* cq = links[doomed].qp->send_cq;
        EXPECT_EQ(destroy(links[doomed].qp), 0);
        EXPECT_EQ(destroy(cq), 0);
    }
    EXPECT_EQ(take_event(channel), links[1].qp->send_cq);
    EXPECT_FALSE(is_readable(channel->fd));
    EXPECT_EQ(take_async_events(), std::vector{IBV_EVENT_QP_LAST_WQE_REACHED});
}

TEST_F(Channels, HoldMoreUnreadEventsThanAPipeWould) {
    ibv_comp_channel* channel = make_channel();
    ibv_cq* cq = make_cq(10'000, channel);
    const Link link = make_failed_qp({.recv_cq = cq});
    for (int i = 0; i < 10'000; ++i) {
        must(ibv_req_notify_cq(cq, 0));
        link.receive({});
    }
    for (int i = 0; i < 10'000; ++i) ASSERT_EQ(take_event(channel), cq);
    EXPECT_FALSE(is_readable(channel->fd));
}

constexpr std::uint16_t longest = UINT16_MAX;

// A connection whose completions all come to one armed and moderated CQ.
struct Moderated {
    Moderated(Pair& test, std::uint16_t count, std::uint16_t period, bool solicited_only = false)
        : channel(test.make_channel()),
          cq(test.make_cq(64, channel)),
          link(test.connect({.send_cq = cq, .recv_cq = cq})),
          period(period) {
        ibv_modify_cq_attr attributes{IBV_CQ_ATTR_MODERATE, {count, period}};
        must(ibv_modify_cq(cq, &attributes));
        for (int i = 0; i < 8; ++i) link.receive({});
        must(ibv_req_notify_cq(cq, solicited_only ? 1 : 0));
        test.meet();
    }

    [[nodiscard]] bool has_event() const { return is_readable(channel->fd); }
    // On a loaded machine the period may run out at any step, and then an event is right.
    [[nodiscard]] bool has_early_event() const { return has_event() && Clock::now() - start < period; }

    Clock::time_point start = Clock::now();
    ibv_comp_channel* channel;
    ibv_cq* cq;
    Link link;
    std::chrono::microseconds period;
};

TEST_F(Moderation, TheCountReleasesTheEvent) {
    Moderated moderated{*this, 4, longest};
    for (int round = 0; round < 2; ++round) {
        moderated.start = Clock::now();
        for (int i = 0; i < 3; ++i) moderated.link.run(signaled_write);
        EXPECT_FALSE(moderated.has_early_event());
        moderated.link.run(signaled_write);
        ASSERT_TRUE(moderated.has_event());
        take_event(moderated.channel);
        must(ibv_req_notify_cq(moderated.cq, 0));
    }
}

TEST_F(Moderation, ThePeriodReleasesTheEventOfALoneCompletion) {
    const Moderated moderated{*this, longest, longest};
    const Clock::time_point posted = Clock::now();
    moderated.link.post(signaled_write);
    take_event(moderated.channel);
    EXPECT_GE(Clock::now() - posted, moderated.period);
    EXPECT_EQ(drain(moderated.cq).size(), 1U);
}

TEST_F(Moderation, ACountWithoutAPeriodStrandsNothing) {
    const Moderated moderated{*this, 8, 0};
    moderated.link.run(signaled_write);
    EXPECT_TRUE(moderated.has_event());
}

TEST_F(Moderation, ChangingItStrandsNothing) {
    const Moderated moderated{*this, longest, longest};
    moderated.link.run(signaled_write);
    ibv_modify_cq_attr none{IBV_CQ_ATTR_MODERATE, {0, 0}};
    must(ibv_modify_cq(moderated.cq, &none));
    EXPECT_TRUE(moderated.has_event());
    none.attr_mask = 2;
    EXPECT_EQ(ibv_modify_cq(moderated.cq, &none), EINVAL);
}

TEST_F(Moderation, PollingSeesACompletionBeforeItsEvent) {
    const Moderated moderated{*this, longest, longest};
    // A slow round can lose the race with the period, so a few are allowed.
    for (int round = 0; round < 50; ++round) {
        moderated.link.run(signaled_write);
        if (!moderated.has_event()) return;
        take_event(moderated.channel);
        must(ibv_req_notify_cq(moderated.cq, 0));
    }
    FAIL() << "every completion waited for its event";
}

TEST_F(Moderation, UnsignaledRequestsNeitherCompleteNorCount) {
    const Moderated moderated{*this, 2, 1};
    for (int i = 0; i < 8; ++i) moderated.link.post({.flags = unsignaled});
    for (int i = 0; i < 8; ++i) EXPECT_EQ(moderated.link.received().opcode, IBV_WC_RECV);
    take_event(moderated.channel);
    must(ibv_req_notify_cq(moderated.cq, 0));
    ibv_modify_cq_attr slow{IBV_CQ_ATTR_MODERATE, {2, longest}};
    must(ibv_modify_cq(moderated.cq, &slow));
    const Clock::time_point posted = Clock::now();
    moderated.link.post_list({silent_write, silent_write, {.opcode = IBV_WR_RDMA_READ, .id = 3}});
    take_event(moderated.channel);
    EXPECT_GE(Clock::now() - posted, std::chrono::microseconds{longest});
    const std::vector<ibv_wc> completions = drain(moderated.cq);
    ASSERT_EQ(completions.size(), 1U);
    EXPECT_EQ(completions[0].wr_id, 3U);
}

TEST_F(Moderation, AnErrorIsNotHeldBack) {
    const Moderated moderated{*this, longest, longest, true};
    must(moderated.link.try_move(IBV_QPS_ERR));
    EXPECT_TRUE(moderated.has_event());
}

TEST_F(Moderation, SolicitedOnlyArmingCountsOnlySolicitedMessages) {
    for (const std::uint16_t count : {1, 2}) {
        const Moderated moderated{*this, count, longest, true};
        const auto deliver = [&](ibv_wr_opcode opcode, unsigned flags) {
            client ? moderated.link.run({.opcode = opcode, .flags = flags | IBV_SEND_SIGNALED})
                   : moderated.link.received();
        };
        for (int i = 0; i < 3; ++i) deliver(IBV_WR_SEND, 0);
        EXPECT_FALSE(moderated.has_event());
        meet();
        if (count == 2) {
            deliver(IBV_WR_RDMA_WRITE_WITH_IMM, IBV_SEND_SOLICITED);
            EXPECT_FALSE(moderated.has_early_event());
            meet();
        }
        deliver(IBV_WR_SEND, IBV_SEND_SOLICITED);
        EXPECT_EQ(moderated.has_event(), server);
    }
}

int modify_srq(ibv_srq* srq, int mask, ibv_srq_attr attributes) {
    return ibv_modify_srq(srq, &attributes, mask);
}

ibv_srq_attr query_srq(ibv_srq* srq) {
    ibv_srq_attr attributes{};
    must(ibv_query_srq(srq, &attributes));
    return attributes;
}

TEST_F(SharedQueues, ResizingUnderTrafficKeepsReceivesInOrder) {
    constexpr std::size_t rounds = 40;
    constexpr std::size_t each = 16;
    ibv_srq* srq = make_srq(each, 2);
    const Link link = connect({.srq = srq});
    const Buffer buffer = make_buffer(rounds * each * page);
    if (client) buffer.put(0, pattern(3, buffer.size));
    std::size_t resizes = 0;
    for (std::size_t first = 0; first < rounds * each; first += each) {
        for (std::size_t i = first; server && i < first + each; ++i) {
            must(post_to_srq(srq, {buffer.sge(i * page, i), buffer.sge(i * page + i, page - i)}, i));
        }
        meet();
        for (std::size_t i = first; i < first + each; ++i) {
            if (client) link.run({.sges = {buffer.sge(i * page, page)}});
            if (client) continue;
            const auto depth = static_cast<std::uint32_t>(each + ++resizes * 7 % 50);
            ASSERT_EQ(modify_srq(srq, IBV_SRQ_MAX_WR, {.max_wr = depth}), 0);
            ASSERT_EQ(link.received().wr_id, i);
        }
    }
    EXPECT_TRUE(buffer.get(0, buffer.size) == pattern(3, buffer.size));
}

TEST_F(SharedQueues, ModifyIgnoresMaxSgeAndRefusesToDropReceives) {
    ibv_srq* srq = make_srq(3, 2);
    for (const int error : {0, 0, 0, ENOMEM}) EXPECT_EQ(post_to_srq(srq, {}), error);
    EXPECT_EQ(modify_srq(srq, IBV_SRQ_MAX_WR, {.max_wr = 2}), EINVAL);
    EXPECT_EQ(modify_srq(srq, IBV_SRQ_MAX_WR, {.max_wr = device.max_srq_wr + 1U}), EINVAL);
    EXPECT_EQ(modify_srq(srq, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, {.max_wr = 8, .srq_limit = 9}), EINVAL);
    EXPECT_EQ(query_srq(srq).max_wr, 3U);
    EXPECT_EQ(modify_srq(srq, IBV_SRQ_MAX_WR, {.max_wr = 4094, .max_sge = 5}), 0);
    EXPECT_EQ(query_srq(srq).max_wr, 4094U);
    EXPECT_EQ(query_srq(srq).max_sge, 2U);
    EXPECT_EQ(post_to_srq(srq, std::vector<ibv_sge>(3)), EINVAL);
    EXPECT_EQ(connect({.srq = srq}).try_receive({}), EINVAL);
}

TEST_F(SharedQueues, TheLimitEventComesOnceWhenFewerReceivesAreLeft) {
    ibv_srq* srq = make_srq(4);
    const Link link = connect({.srq = srq});
    for (int i = 0; i < 4; ++i) must(post_to_srq(srq, {}));
    must(modify_srq(srq, IBV_SRQ_LIMIT, {.srq_limit = 3}));
    for (int left = 3; left >= 0; --left) {
        meet();
        link.run({});
        link.received();
        EXPECT_EQ(query_srq(srq).srq_limit, left == 3 ? 3U : 0U);
        if (left == 2) await_async_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
        EXPECT_TRUE(take_async_events().empty());
    }
}

TEST_F(SharedQueues, AFailedQpReachesItsLastWqeAndLeavesTheRestToOthers) {
    const Options options{.recv_cq = make_cq(4), .srq = make_srq(4)};
    const Link doomed = connect(options);
    const Link survivor = connect(options);
    const Buffer buffer = make_buffer(2);
    for (int i = 0; server && i < 2; ++i) must(post_to_srq(options.srq, {buffer.sge(i, 1)}, i));
    if (client) buffer.put(0, "ab");
    for (const std::size_t i : {0, 1}) {
        const Link& link = i == 0 ? doomed : survivor;
        meet();
        const ibv_wc wc = client ? link.run({.sges = {buffer.sge(i, 1)}, .id = i}) : link.received();
        EXPECT_EQ(wc.wr_id, i);
        EXPECT_EQ(wc.qp_num, link.qp->qp_num);
        meet();
        must(link.try_move(IBV_QPS_ERR));
        await_async_event(IBV_EVENT_QP_LAST_WQE_REACHED, link.qp);
        EXPECT_TRUE(drain(options.recv_cq).empty());
    }
    EXPECT_EQ(buffer.get(0, 2), "ab");
}

// This runs with queue_rounding = power_of_two_minus_one.
TEST_F(RoundedQueues, TheReportedSizeIsTheRealOne) {
    ibv_srq_init_attr init{.attr = {.max_wr = 100, .max_sge = 1}};
    ibv_srq* srq = own(ibv_create_srq(pd, &init), ibv_destroy_srq);
    EXPECT_EQ(init.attr.max_wr, 127U);
    ibv_srq_attr wanted{.max_wr = 4094};
    must(ibv_modify_srq(srq, &wanted, IBV_SRQ_MAX_WR));
    EXPECT_EQ(wanted.max_wr, 4095U);
    EXPECT_EQ(query_srq(srq).max_wr, 4095U);
    for (int i = 0; i < 4095; ++i) ASSERT_EQ(post_to_srq(srq, {}), 0);
    EXPECT_EQ(post_to_srq(srq, {}), ENOMEM);

    EXPECT_EQ(make_cq(16)->cqe, 31);
    const Link link = make_failed_qp({.cap = {16, 7, 1, 1, 0}, .send_cq = make_cq(31)});
    EXPECT_EQ(link.cap.max_recv_wr, 7U);
    ASSERT_EQ(link.cap.max_send_wr, 31U);
    for (int i = 0; i < 31; ++i) link.post({});
    EXPECT_EQ(link.try_post(Request{}), ENOMEM);
}

}  // namespace
}  // namespace verbs_test
