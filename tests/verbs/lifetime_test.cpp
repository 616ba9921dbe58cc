// A QP's states, and what becomes of objects that are destroyed while in use.
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

using States = Alone;
using Destroying = Pair;

TEST_F(States, ReceivesNeedInitAndSendsNeedRts) {
    const Link link = make_qp();
    EXPECT_EQ(link.state(), iwarp ? IBV_QPS_INIT : IBV_QPS_RESET);
    must(link.try_move(IBV_QPS_RESET));
    EXPECT_EQ(link.try_receive({}), EINVAL);
    EXPECT_EQ(link.try_post(Request{}), EINVAL);
    ASSERT_EQ(link.try_move(IBV_QPS_INIT), 0);
    EXPECT_EQ(link.try_receive({}), 0);
    EXPECT_EQ(link.try_post(Request{}), EINVAL);
}

TEST_F(States, ARefusedTransitionChangesNothing) {
    const Link link = make_qp();
    must(link.try_move(IBV_QPS_RESET));
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQE, IBV_QPS_UNKNOWN}) {
        EXPECT_EQ(link.try_move(state), EINVAL) << state;
    }
    ibv_qp_attr wrong_port{.qp_state = IBV_QPS_INIT, .port_num = 2};
    const int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
    EXPECT_EQ(ibv_modify_qp(link.qp, &wrong_port, mask), EINVAL);
    EXPECT_EQ(link.state(), IBV_QPS_RESET);
    EXPECT_EQ(make_failed_qp().try_move(IBV_QPS_INIT), EINVAL);
}

TEST_F(States, ErrFlushesWhatIsPostedBeforeOrAfter) {
    const Link link = make_qp();
    must(link.try_move(IBV_QPS_INIT));
    link.receive({}, 1);
    must(link.try_move(IBV_QPS_ERR));
    link.receive({}, 2);
    link.post({.flags = unsignaled, .id = 3});
    std::vector<ibv_wc> flushed = drain(link.qp->recv_cq);
    flushed.push_back(next_completion(link.qp->send_cq));
    ASSERT_EQ(flushed.size(), 3U);
    for (std::size_t i = 0; i < flushed.size(); ++i) {
        EXPECT_EQ(flushed[i].wr_id, i + 1);
        EXPECT_EQ(flushed[i].status, IBV_WC_WR_FLUSH_ERR);
        EXPECT_EQ(flushed[i].qp_num, link.qp->qp_num);
    }
}

TEST_F(States, ResetDiscardsRequestsAndCompletionsAndFreesTheirSlots) {
    const Link link = make_failed_qp({.cap = {1, 1, 1, 1, 0}});
    for (int round = 0; round < 2; ++round) {
        link.post({});
        must(link.try_move(IBV_QPS_RESET));
        must(link.try_move(IBV_QPS_INIT));
        link.receive({});
        must(link.try_move(IBV_QPS_RESET));
        must(link.try_move(IBV_QPS_ERR));
        EXPECT_TRUE(drain(link.qp->send_cq).empty());
        EXPECT_TRUE(drain(link.qp->recv_cq).empty());
    }
}

TEST_F(States, OnlyIwarpLacksDatagramsAndConnectionsByGid) {
    ibv_cq* cq = make_cq(1);
    ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD};
    if (device.max_ah != 0) return must(ibv_destroy_qp(must(ibv_create_qp(pd, &init))));
    EXPECT_EQ(error_of(ibv_create_qp(pd, &init)), EOPNOTSUPP);
    init.qp_type = IBV_QPT_UC;
    EXPECT_EQ(error_of(ibv_create_qp(pd, &init)), EOPNOTSUPP);
    const Link link = make_qp();
    must(link.try_move(IBV_QPS_INIT));
    ibv_qp_attr by_lid{.qp_state = IBV_QPS_RTR, .dest_qp_num = 2, .ah_attr = {.dlid = 1, .port_num = 1}};
    EXPECT_EQ(ibv_modify_qp(link.qp, &by_lid, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN), EOPNOTSUPP);
    for (const char* reason : {"no UD QPs", "no UC QPs", "by GID or LID"}) EXPECT_EQ(logged(reason), 1);
    EXPECT_EQ(logged(), 3);
}

TEST_F(States, ObjectsInUseAreBusy) {
    ibv_comp_channel* channel = make_channel();
    ibv_cq* cq = make_cq(1, channel);
    ibv_srq* srq = make_srq(1);
    const Link link = make_qp({.send_cq = cq, .recv_cq = cq, .srq = srq});
    EXPECT_EQ(destroy(channel), EBUSY);
    EXPECT_EQ(destroy(cq), EBUSY);
    EXPECT_EQ(destroy(srq), EBUSY);
    EXPECT_EQ(destroy(link.qp), 0);
    EXPECT_EQ(destroy(pd), EBUSY);
    EXPECT_EQ(destroy(srq), 0);
    const Buffer buffer = make_buffer(1);
    EXPECT_EQ(destroy(pd), EBUSY);
    EXPECT_EQ(destroy(buffer.mr), 0);
    EXPECT_EQ(destroy(pd), 0);
}

TEST_F(Destroying, ACqWaitsUntilItsEventsAreAcknowledged) {
    ibv_comp_channel* channel = make_channel();
    ibv_cq* cq = must(ibv_create_cq(context, 1, nullptr, channel, 0));
    const Link link = make_failed_qp({.send_cq = cq});
    must(ibv_req_notify_cq(cq, 0));
    link.post({});
    void* ignored = nullptr;
    must(ibv_get_cq_event(channel, &cq, &ignored));
    must(destroy(link.qp));
    std::atomic<int> result = -1;
    std::thread destroyer{[&] { result = ibv_destroy_cq(cq); }};
    connect();  // Something to do meanwhile, which also shows that the device is not locked.
    EXPECT_EQ(result, -1);
    ibv_ack_cq_events(cq, 1);
    destroyer.join();
    EXPECT_EQ(result, 0);
}

TEST_F(Destroying, AContextFreesWhatIsLeftInIt) {
    ibv_context* second = must(ibv_open_device(context->device));
    ibv_pd* domain = must(ibv_alloc_pd(second));
    ibv_cq* cq = must(ibv_create_cq(second, 1, nullptr, nullptr, 0));
    ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
    EXPECT_EQ(error_of(ibv_create_qp(pd, &init)), EINVAL);
    must(ibv_create_qp(domain, &init));
    must(ibv_alloc_mw(domain, IBV_MW_TYPE_1));
    must(ibv_reg_mr(domain, map(page), page, all_rights));
    EXPECT_EQ(extensions().registered_bytes, page);
    EXPECT_EQ(ibv_close_device(second), 0);
    EXPECT_EQ(extensions().registered_bytes, 0U);
}

// Nothing is pinned, so an access after ibv_dereg_mr has returned would end the process.
TEST_F(Destroying, ARegionInMidTransferIsNeverTouchedAgain) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        for (const bool loses_memory : {client, server}) {
            const Link link = connect();
            const Buffer buffer = make_buffer(gib);
            const bool is_sink = client == (opcode == IBV_WR_RDMA_READ);
            if (!is_sink) buffer.word(0) = 1;
            const Remote theirs = exchange(buffer.remote());
            // The client posts more than can be done before the region goes, however late that is.
            if (client) link.post_list(std::vector<Request>(64, {opcode, {buffer.sge()}, theirs}));
            if (is_sink) await([&] { return std::atomic_ref{buffer.word(0)} == 1; }, "the first bytes");
            meet();
            if (loses_memory) {
                must(destroy(buffer.mr));
                must(mprotect(buffer.data, buffer.size, PROT_NONE));
            }
            // RoCE does not tell a responder of the requester's own failure.
            if (client || loses_memory || iwarp) link.await_error_state();
            EXPECT_EQ(drain(link.qp->send_cq).size(), client ? 64U : 0U);
            meet();
        }
    }
}

TEST_F(Destroying, AQpInMidTransferTakesItsCompletionsAlong) {
    const Link link = connect();
    const Buffer buffer = make_buffer(64 * mib);
    const Remote theirs = exchange(buffer.remote());
    if (server) return;
    ibv_cq* cq = link.qp->send_cq;
    link.post_list({{IBV_WR_RDMA_WRITE}, {IBV_WR_RDMA_READ, {buffer.sge()}, theirs}});
    must(destroy(link.qp));
    must(mprotect(buffer.data, buffer.size, PROT_NONE));
    EXPECT_TRUE(drain(cq).empty());
    if (iwarp) expect_cm_event(link.id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace verbs_test
