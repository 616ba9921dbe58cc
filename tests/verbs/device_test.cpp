// Where rdma_cm and verbs must do as Linux does: ports, domains, and the events that a program writes.
#include <unistd.h>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

class LikeLinux : public Alone {
public:
    rdma_cm_id* make_reusable_id() {
        rdma_cm_id* id = make_id(make_cm_channel());
        int on = 1;
        must(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
        return id;
    }

    static int bind_to(rdma_cm_id* id, std::uint16_t port) {
        sockaddr_in address = loopback(port);
        return error_of(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
    }

    // The client has a QP of its own, so it decides when the connection is established.
    std::pair<rdma_cm_id*, rdma_cm_id*> request_connection() {
        rdma_cm_id* listener = make_listener();
        rdma_cm_id* client = resolve(port_of(listener));
        rdma_conn_param asked = parameters();
        asked.qp_num = make_qp().qp->qp_num;
        must(rdma_connect(client, &asked));
        return {client, next_request(listener).id};
    }
};

TEST_F(LikeLinux, ForkNeedsNoPrecaution) { EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED); }

TEST_F(LikeLinux, TwoIdsShareAPortOnlyIfBothAskAndNeitherListens) {
    rdma_cm_id* first = make_reusable_id();
    must(bind_to(first, 0));
    const std::uint16_t port = port_of(first);
    must(destroy(first));

    rdma_cm_id* holder = make_reusable_id();
    must(bind_to(holder, port));
    EXPECT_EQ(bind_to(make_id(make_cm_channel()), port), EADDRINUSE);
    rdma_cm_id* sharer = make_reusable_id();
    EXPECT_EQ(bind_to(sharer, port), 0);
    EXPECT_EQ(error_of(rdma_listen(holder, 1)), EADDRINUSE);
    must(destroy(sharer));
    EXPECT_EQ(error_of(rdma_listen(holder, 1)), 0);
    EXPECT_EQ(bind_to(make_reusable_id(), port), EADDRINUSE);
}

TEST_F(LikeLinux, RejectEceHasItsOwnStatus) {
    const auto [client, server] = request_connection();
    must(rdma_reject_ece(server, nullptr, 0));
    EXPECT_EQ(expect_cm_event(client->channel, RDMA_CM_EVENT_REJECTED).status, iwarp ? -ECONNREFUSED : 35);
}

TEST_F(LikeLinux, NotifyEstablishesBeforeTheReadyMessage) {
    const auto [client, server] = request_connection();
    make_qp({}, server);
    must(rdma_accept(server, nullptr));
    expect_cm_event(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
    EXPECT_EQ(is_readable(server->channel->fd), iwarp);
    EXPECT_EQ(error_of(rdma_notify(server, IBV_EVENT_COMM_EST)), 0);
    expect_cm_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(error_of(rdma_notify(server, IBV_EVENT_COMM_EST)), iwarp ? 0 : EISCONN);
}

TEST_F(LikeLinux, EachProcessorHasACompletionVector) {
    EXPECT_EQ(context->num_comp_vectors, sysconf(_SC_NPROCESSORS_ONLN));
    own(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors - 1), ibv_destroy_cq);
    EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)), EINVAL);
}

TEST_F(LikeLinux, AParentDomainKeepsItsPartsInUse) {
    ibv_td_init_attr plain{};
    ibv_td* td = own(ibv_alloc_td(context, &plain), ibv_dealloc_td);
    ibv_pd* base = own(ibv_alloc_pd(context), ibv_dealloc_pd);
    ibv_parent_domain_init_attr parts{.pd = base, .td = td};
    ibv_pd* parent = own(ibv_alloc_parent_domain(context, &parts), ibv_dealloc_pd);
    EXPECT_EQ(parent->context, context);
    EXPECT_EQ(destroy(td), EBUSY);
    EXPECT_EQ(destroy(base), EBUSY);
    parts.pd = nullptr;
    EXPECT_EQ(error_of(ibv_alloc_parent_domain(context, &parts)), EINVAL);
}

}  // namespace
}  // namespace verbs_test
