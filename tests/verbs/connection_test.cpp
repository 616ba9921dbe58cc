// Making and losing connections: rdma_cm, refused posts, broken connections and fork.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

using Connecting = Pair;
using ConnectingAlone = Alone;
using SilentPeer = Alone;
using Posting = Pair;
using Breaking = Pair;
using Fork = Pair;

// The client sends a few bytes, and the server checks them.
void expect_working(Pair& test, const Link& link) {
    const Buffer buffer = test.make_buffer(5);
    if (test.server) link.receive({buffer.sge()});
    test.meet();
    if (test.client) {
        buffer.put(0, "alive");
        link.run({.sges = {buffer.sge()}});
    } else {
        link.received();
        EXPECT_EQ(buffer.get(0, 5), "alive");
    }
    test.meet();
}

// InfiniBand's connection manager pads private data, so only its start is compared.
TEST_F(Connecting, PrivateDataAndReadDepthsReachTheOtherSide) {
    rdma_cm_id* id = listen_or_resolve();
    const std::string asked = pattern(1, 56);
    const std::string answered = pattern(2, 196);
    Link link;
    if (client) {
        link = make_qp({}, id);
        rdma_conn_param offer = parameters({.ird = 3, .ord = 5}, asked);
        must(rdma_connect(id, &offer));
        EXPECT_TRUE(
            expect_cm_event(id->channel, RDMA_CM_EVENT_ESTABLISHED).private_data.starts_with(answered));
    } else {
        const CmEvent request = next_request(id);
        EXPECT_TRUE(request.private_data.starts_with(asked));
        EXPECT_EQ(request.responder_resources, 5);
        EXPECT_EQ(request.initiator_depth, 3);
        link = make_qp({}, request.id);
        rdma_conn_param offer = parameters({.ird = 2, .ord = 3}, answered);
        must(rdma_accept(request.id, &offer));
        expect_cm_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    }
    EXPECT_EQ(link.attributes().max_rd_atomic, client ? 2 : 3);
    EXPECT_EQ(link.state(), IBV_QPS_RTS);
    EXPECT_EQ(exchange(rdma_get_src_port(link.id)), rdma_get_dst_port(link.id));
    expect_working(*this, link);
}

TEST_F(Connecting, ARejectionCarriesPrivateData) {
    rdma_cm_id* id = listen_or_resolve();
    if (server) return must(rdma_reject(next_request(id).id, "too busy", 8));
    make_qp({}, id);
    rdma_conn_param offer = parameters();
    must(rdma_connect(id, &offer));
    const CmEvent event = expect_cm_event(id->channel, RDMA_CM_EVENT_REJECTED);
    EXPECT_NE(event.status, 0);
    EXPECT_TRUE(event.private_data.starts_with("too busy"));
}

TEST_F(Connecting, DestroyingAListenerTurnsAwayItsUnreadRequests) {
    rdma_cm_id* id = listen_or_resolve();
    rdma_event_channel* channel = id->channel;
    if (server) {
        await_readable(channel->fd, "the request");
        EXPECT_EQ(destroy(id), 0);
        EXPECT_FALSE(is_readable(channel->fd));
        return;
    }
    make_qp({}, id);
    rdma_conn_param offer = parameters();
    must(rdma_connect(id, &offer));
    EXPECT_EQ(next_cm_event(channel).type, RDMA_CM_EVENT_REJECTED);
}

TEST_F(Connecting, AnOrderlyDisconnectFlushesReceivesAndLogsNothing) {
    const Link link = connect();
    link.receive({}, 5);
    expect_working(*this, connect());
    if (client) must(rdma_disconnect(link.id));
    expect_cm_event(link.id->channel, RDMA_CM_EVENT_DISCONNECTED);
    if (server) must(rdma_disconnect(link.id));
    const ibv_wc wc = next_completion(link.qp->recv_cq);
    EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(wc.wr_id, 5U);
    EXPECT_EQ(logged(), 0);
    EXPECT_TRUE(take_async_events().empty());
}

TEST_F(Connecting, MigrationTakesUnreadEventsAlong) {
    const Link link = connect();
    rdma_event_channel* old_channel = link.id->channel;
    rdma_event_channel* new_channel = make_cm_channel();
    must(rdma_migrate_id(link.id, new_channel));
    expect_working(*this, link);
    if (client) must(rdma_disconnect(link.id));
    await_readable(new_channel->fd, "the disconnection");
    EXPECT_FALSE(is_readable(old_channel->fd));
    must(rdma_migrate_id(link.id, old_channel));
    EXPECT_FALSE(is_readable(new_channel->fd));
    EXPECT_EQ(next_cm_event(old_channel).type, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Connecting, TheApplicationMayOwnItsQp) {
    rdma_cm_id* id = listen_or_resolve();
    if (server) id = next_request(id).id;
    const Link link = make_qp();
    const auto move_to = [&](ibv_qp_state state) {
        ibv_qp_attr attributes{.qp_state = state};
        int mask = 0;
        must(rdma_init_qp_attr(id, &attributes, &mask));
        must(ibv_modify_qp(link.qp, &attributes, mask));
    };
    rdma_conn_param offer = parameters();
    offer.qp_num = link.qp->qp_num;
    if (client) {
        must(rdma_connect(id, &offer));
        expect_cm_event(id->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
    }
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_to(state);
    must(client ? rdma_establish(id) : rdma_accept(id, &offer));
    if (server) expect_cm_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    expect_working(*this, link);
}

TEST_F(Connecting, IdsWithoutAChannelAreSynchronous) {
    rdma_cm_id* id = make_id(nullptr);
    sockaddr_in address = loopback(0);
    if (server) {
        address.sin_addr.s_addr = INADDR_ANY;
        must(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
        must(rdma_listen(id, 1));
    }
    address = loopback(exchange(port_of(id)));
    if (server) {
        must(rdma_get_request(id, &id));
        own(id, rdma_destroy_id);
    } else {
        must(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 60'000));
        must(rdma_resolve_route(id, 60'000));
    }
    const Link link = make_qp({}, id);
    must(client ? rdma_connect(id, nullptr) : rdma_accept(id, nullptr));
    expect_working(*this, link);
}

TEST_F(ConnectingAlone, PortZeroPicksAFreePortAndATakenOneIsRefused) {
    const std::uint16_t port = port_of(make_listener());
    EXPECT_NE(port, 0);
    EXPECT_NE(port_of(make_listener()), port);
    sockaddr_in taken = loopback(port);
    EXPECT_EQ(error_of(rdma_bind_addr(make_id(make_cm_channel()), reinterpret_cast<sockaddr*>(&taken))),
              EADDRINUSE);
}

TEST_F(ConnectingAlone, LoopbackSelectsTheDeviceOnceTheIdHasAPortOrListens) {
    const auto bound_to = [&](std::uint16_t port) {
        rdma_cm_id* id = make_id(make_cm_channel());
        sockaddr_in address = loopback(port);
        rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address));
        return id;
    };
    rdma_cm_id* undecided = bound_to(0);
    ASSERT_NE(port_of(undecided), 0);
    EXPECT_EQ(undecided->verbs, nullptr);
    must(rdma_listen(undecided, 1));
    EXPECT_NE(undecided->verbs, nullptr);

    rdma_cm_id* with_port = nullptr;
    for (std::uint16_t port = 9000; port < 9100 && (with_port == nullptr || port_of(with_port) == 0); ++port)
        with_port = bound_to(port);
    EXPECT_NE(with_port->verbs, nullptr);
}

TEST_F(ConnectingAlone, NobodyListeningIsARejection) {
    // The id is bound, so that nobody else can begin to listen there.
    rdma_cm_id* deaf = make_id(make_cm_channel());
    sockaddr_in address = loopback(0);
    must(rdma_bind_addr(deaf, reinterpret_cast<sockaddr*>(&address)));
    rdma_cm_id* id = resolve(port_of(deaf));
    make_qp({}, id);
    must(rdma_connect(id, nullptr));
    EXPECT_EQ(next_cm_event(id->channel).type, RDMA_CM_EVENT_REJECTED);
}

TEST_F(ConnectingAlone, CallsOutOfOrderAreRefused) {
    rdma_cm_id* id = make_id(make_cm_channel());
    EXPECT_EQ(error_of(rdma_reject(id, nullptr, 0)), EINVAL);
    rdma_cm_id* listener = make_listener();
    EXPECT_EQ(error_of(rdma_resolve_route(listener, 1000)), EINVAL);
    rdma_conn_param offer = parameters();
    EXPECT_EQ(error_of(rdma_connect(listener, &offer)), EINVAL);
    EXPECT_EQ(error_of(rdma_accept(listener, &offer)), EINVAL);
}

TEST_F(ConnectingAlone, TheChannelHonoursNonblockingAndForgetsADestroyedId) {
    rdma_event_channel* channel = make_cm_channel();
    make_nonblocking(channel->fd);
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(error_of(rdma_get_cm_event(channel, &event)), EAGAIN);
    rdma_cm_id* id = make_id(channel);
    sockaddr_in address = loopback(port_of(make_listener()));
    must(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 1000));
    await_readable(channel->fd, "the address");
    EXPECT_EQ(destroy(id), 0);
    EXPECT_FALSE(is_readable(channel->fd));
    EXPECT_EQ(error_of(rdma_get_cm_event(channel, &event)), EAGAIN);
}

// iWARP only, with a short mpa.setup_timeout. The kernel accepts the connection, and nobody reads it.
TEST_F(SilentPeer, TimesOut) {
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    must(bind(listener, reinterpret_cast<sockaddr*>(&address), size));
    must(listen(listener, 1));
    must(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size));
    rdma_cm_id* id = resolve(ntohs(address.sin_port));
    make_qp({}, id);
    must(rdma_connect(id, nullptr));
    EXPECT_EQ(expect_cm_event(id->channel, RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
    EXPECT_EQ(logged("mpa.setup_timeout"), 1);
    close(listener);
}

TEST_F(Posting, AListStopsAtTheRefusedRequest) {
    const Link link = connect({.cap = {8, 2, 1, 1, 0}});
    const Buffer buffer = make_buffer(8);
    ibv_sge sge = buffer.sge();
    std::array<ibv_recv_wr, 3> receives{{{1, &receives[1], &sge, 1}, {2, &receives[2], &sge, 1}, {3}}};
    ibv_recv_wr* refused_receive = nullptr;
    EXPECT_EQ(ibv_post_recv(link.qp, receives.data(), &refused_receive), ENOMEM);
    EXPECT_EQ(refused_receive, &receives[2]);
    meet();
    if (server) {
        EXPECT_EQ(link.received().byte_len, 1U);
        EXPECT_EQ(link.received().byte_len, 4U);
        return;
    }
    const std::array<Request, 3> requests{{{.sges = {buffer.sge(0, 1)}},
                                           {.sges = {buffer.sge(0, 1), buffer.sge(0, 1)}},
                                           {.sges = {buffer.sge(0, 3)}}}};
    std::array list{requests[0].to_wr(), requests[1].to_wr(), requests[2].to_wr()};
    list[0].next = &list[1];
    list[1].next = &list[2];
    ibv_send_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_send(link.qp, list.data(), &refused), EINVAL);
    EXPECT_EQ(refused, &list[1]);
    link.post({.sges = {buffer.sge(0, 4)}});
}

TEST_F(Posting, MalformedRequestsAreRefusedAndDoNoHarm) {
    const Link link = connect();
    const Buffer buffer = make_buffer(page);
    constexpr auto unassigned = static_cast<ibv_wr_opcode>(13);
    constexpr auto flush = static_cast<ibv_wr_opcode>(14);  // Newer than Debian 12's headers.
    EXPECT_EQ(link.try_post({unassigned}), EINVAL);
    EXPECT_EQ(link.try_post({flush}), EOPNOTSUPP);
    EXPECT_EQ(link.try_post({IBV_WR_TSO}), EOPNOTSUPP);
    EXPECT_EQ(link.try_post({IBV_WR_SEND, {buffer.sge()}, {}, IBV_SEND_INLINE}), EINVAL);
    EXPECT_EQ(link.try_post({IBV_WR_RDMA_READ, {buffer.sge(0, 1)}, {}, IBV_SEND_INLINE}), EINVAL);
    EXPECT_EQ(link.try_post({IBV_WR_BIND_MW}), EINVAL);
    ibv_send_wr negative{.num_sge = -1};
    EXPECT_EQ(link.try_post(negative), EINVAL);
    EXPECT_EQ(link.try_receive(std::vector(5, buffer.sge())), EINVAL);
    expect_working(*this, link);
}

TEST_F(Posting, AReadNeedsAnOrd) {
    const Link link = connect({.ird = 0, .ord = 0});
    EXPECT_EQ(link.try_post({IBV_WR_RDMA_READ}), EINVAL);
    expect_working(*this, link);
}

TEST_F(Breaking, ABadRkeyIsLoggedOnceOnEachSideAndCompletesEveryRequestOnce) {
    const Link link = connect();
    const Buffer buffer = make_buffer(page);
    for (int id = 100; id < 110; ++id) link.receive({buffer.sge()}, id);
    const Remote source = exchange(buffer.remote());
    if (client) {
        std::vector<Request> reads(20, {IBV_WR_RDMA_READ, {buffer.sge()}, source, unsignaled});
        for (std::size_t i = 0; i < reads.size(); ++i) reads[i].id = i;
        reads[0].remote.key ^= 1;
        link.post_list(reads);
    }
    link.await_error_state();
    const std::vector<ibv_wc> sends = drain(link.qp->send_cq);
    ASSERT_EQ(sends.size(), client ? 20U : 0U);
    for (std::size_t i = 0; i < sends.size(); ++i) {
        EXPECT_EQ(sends[i].wr_id, i);
        EXPECT_EQ(sends[i].status, i == 0 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR);
    }
    const std::vector<ibv_wc> receives = drain(link.qp->recv_cq);
    ASSERT_EQ(receives.size(), 10U);
    for (std::size_t i = 0; i < receives.size(); ++i) {
        EXPECT_EQ(receives[i].wr_id, 100 + i);
        EXPECT_EQ(receives[i].status, IBV_WC_WR_FLUSH_ERR);
    }
    EXPECT_EQ(logged(), 1);
    if (server || iwarp) {
        EXPECT_EQ(take_async_events(), std::vector{server ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL});
    }
    if (!iwarp) return;
    EXPECT_EQ(logged(server ? "we sent Terminate" : "the peer sent Terminate"), 1);
    expect_cm_event(link.id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

// Closing a socket that holds unread data resets it, which must not cost the peer its explanation.
TEST_F(Breaking, TheCauseReachesAPeerThatIsStillSending) {
    const Link link = connect();
    const Buffer buffer = make_buffer(32 * mib);
    expect_denied(link, {IBV_WR_RDMA_WRITE, {buffer.sge()}, {0, 0x12345}});
    EXPECT_EQ(logged(iwarp ? "Terminate" : ""), 1);
}

TEST_F(Breaking, ABadLkeyFailsItsRequestAfterTheEarlierOnes) {
    const Link link = connect();
    const Buffer buffer = make_buffer(page);
    for (int i = 0; server && i < 3; ++i) link.receive({buffer.sge()});
    meet();
    if (server) {
        EXPECT_EQ(link.received().byte_len, 1U);
        return;
    }
    link.post_list({{.sges = {buffer.sge(0, 1)}}, {.sges = {buffer.sge(1, page)}, .flags = unsignaled}, {}});
    for (const ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR}) {
        EXPECT_EQ(next_completion(link.qp->send_cq).status, status);
    }
    EXPECT_EQ(link.state(), IBV_QPS_ERR);
    EXPECT_EQ(logged(), 1);
}

TEST_F(Breaking, AReceiveThatIsTooSmallOrReadOnlyFails) {
    const Buffer small = make_buffer(8);
    const Buffer read_only = make_buffer(8, 0);
    for (const auto& [sge, status] :
         {std::pair{small.sge(0, 7), IBV_WC_LOC_LEN_ERR}, {read_only.sge(), IBV_WC_LOC_PROT_ERR}}) {
        const Link link = connect();
        if (server) link.receive({sge});
        meet();
        if (client) {
            small.put(0, "12345678");
            link.post({.sges = {small.sge()}});
        } else {
            EXPECT_EQ(next_completion(link.qp->recv_cq).status, status);
            EXPECT_EQ(small.get(7, 1) + read_only.get(0, 8), zeros(9));
        }
        link.await_error_state();
    }
    EXPECT_EQ(logged(), 2);
}

TEST_F(Breaking, APeerThatDiesLeavesNoRequestHanging) {
    const Link link = connect();
    if (server) return;
    signal_server(SIGSTOP);
    link.receive({});
    link.post_list({{IBV_WR_RDMA_READ}, {.opcode = IBV_WR_RDMA_READ, .flags = unsignaled}});
    signal_server(SIGKILL);
    link.await_error_state();
    const std::vector<ibv_wc> sends = drain(link.qp->send_cq);
    ASSERT_EQ(sends.size(), 2U);
    for (const ibv_wc& wc : sends) EXPECT_NE(wc.status, IBV_WC_SUCCESS);
    EXPECT_EQ(drain(link.qp->recv_cq).size(), 1U);
    EXPECT_EQ(logged(), 1);
    if (iwarp) await_async_event(IBV_EVENT_QP_FATAL, link.qp);
}

void expect_child_succeeds(const std::function<void()>& work) {
    const pid_t child = fork();
    if (child == 0) {
        work();
        exit(testing::Test::HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

TEST_F(Fork, AChildThatUsesAndDestroysItsCopiesDoesNotDisturbItsParent) {
    ibv_comp_channel* channel = make_channel();
    ibv_cq* cq = make_cq(8, channel);
    const Link link = connect({.send_cq = cq});
    const Buffer buffer = make_buffer(8);
    must(ibv_req_notify_cq(cq, 0));
    link.run({IBV_WR_RDMA_WRITE});
    expect_child_succeeds([&] {
        void* ignored = nullptr;
        must(ibv_get_cq_event(channel, &cq, &ignored));
        ibv_ack_cq_events(cq, 1);
        (void)link.try_post(Request{});
        drain(cq);
        rdma_disconnect(link.id);
        destroy_all();
    });
    EXPECT_TRUE(is_readable(channel->fd));
    expect_working(*this, link);

    // Where pages are pinned, the first write after a fork can part the parent from its registered page.
    buffer.put(0, "old");
    const Remote target = exchange(buffer.remote());
    if (client) {
        buffer.put(0, "new");
        link.run({IBV_WR_RDMA_WRITE, {buffer.sge()}, target});
    }
    expect_working(*this, link);
    EXPECT_EQ(buffer.get(0, 3), "new");
}

TEST_F(Fork, AChildMayConnectByItself) {
    const Link parents = connect();
    const auto connect_again = [&] { expect_working(*this, connect()); };
    if (client) expect_child_succeeds(connect_again);
    if (server) connect_again();
    expect_working(*this, parents);
}

}  // namespace
}  // namespace verbs_test
