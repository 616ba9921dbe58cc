// What only RoCE has: QPs connected by hand, datagrams, multicast, and the connection manager's own limits.
#include <arpa/inet.h>

#include "tests/support/qp_states.h"
#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

ibv_gid gid_of(const std::string& ipv4) {
    ibv_gid gid{};
    inet_pton(AF_INET6, ("::ffff:" + ipv4).c_str(), gid.raw);
    return gid;
}

class RoceByHand : public Alone {
public:
    static constexpr std::uint32_t qkey = 0x1234;

    // The source is the loopback address.
    [[nodiscard]] ibv_ah_attr vector_to(const std::string& ipv4 = "127.0.0.1") const {
        ibv_ah_attr vector{.grh = {.dgid = gid_of(ipv4)}, .is_global = 1, .port_num = 1};
        for (ibv_gid gid{};; ++vector.grh.sgid_index) {
            must(ibv_query_gid(context, 1, vector.grh.sgid_index, &gid));
            if (gid.global.interface_id == gid_of("127.0.0.1").global.interface_id) return vector;
        }
    }

    [[nodiscard]] ibv_qp_attr attributes_for(std::uint32_t peer) const {
        return {.path_mtu = IBV_MTU_512,
                .qkey = qkey,
                .rq_psn = 0xfffffe,
                .sq_psn = 0xfffffe,
                .dest_qp_num = peer,
                .qp_access_flags = remote_rights,
                .ah_attr = vector_to(),
                .max_rd_atomic = 1,
                .max_dest_rd_atomic = 1,
                .min_rnr_timer = 1,
                .port_num = 1,
                .timeout = 14,
                .retry_cnt = 7,
                .rnr_retry = 2};
    }

    static int move(ibv_qp* qp, ibv_qp_attr attributes, ibv_qp_state state, int mask) {
        attributes.qp_state = state;
        return ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
    }

    const int for_init = required_mask(IBV_QPT_RC, IBV_QPS_INIT);
    const int for_rtr = required_mask(IBV_QPT_RC, IBV_QPS_RTR);

    static void connect(const Link& link, const ibv_qp_attr& attributes) {
        must(bring_to_rts(link.qp, attributes));
    }

    Link make_datagram_qp(ibv_srq* srq = nullptr) {
        ibv_qp_init_attr init{.send_cq = make_cq(8),
                              .recv_cq = make_cq(8),
                              .srq = srq,
                              .cap = {4, 4, 1, 1},
                              .qp_type = IBV_QPT_UD};
        const Link link{own(ibv_create_qp(pd, &init), ibv_destroy_qp)};
        connect(link, attributes_for(0));
        return link;
    }

    ibv_ah* make_ah(ibv_ah_attr vector) { return own(ibv_create_ah(pd, &vector), ibv_destroy_ah); }

    void send_datagram(const Link& from, ibv_ah* ah, std::uint32_t to, std::string_view text,
                       std::uint32_t key = qkey) {
        const Buffer buffer = make_buffer(page);
        buffer.put(0, text);
        const Request request{IBV_WR_SEND, {buffer.sge(0, text.size())}};
        ibv_send_wr posted = request.to_wr();
        posted.wr.ud = {ah, to, key};
        must(from.try_post(posted));
        EXPECT_EQ(next_completion(from.qp->send_cq).status, IBV_WC_SUCCESS);
    }

    static std::string next_datagram(const Link& link, const Buffer& buffer) {
        return buffer.get(40, link.received().byte_len - 40);
    }
};

// These run with protocol=auto.
class Automatic : public RoceByHand {
public:
    [[nodiscard]] ibv_qp_attr by_lid(std::uint32_t peer) const {
        ibv_port_attr port{};
        must(ibv_query_port(context, 1, &port));
        ibv_qp_attr attributes = attributes_for(peer);
        attributes.ah_attr = {.dlid = port.lid, .port_num = 1};
        return attributes;
    }

    std::pair<Link, Link> connect_through_cm(const Options& options) {
        rdma_cm_id* listener = make_listener();
        rdma_cm_id* id = resolve(port_of(listener));
        const Link client = make_qp(options, id);
        must(rdma_connect(id, nullptr));
        const Link server = make_qp(options, next_request(listener).id);
        must(rdma_accept(server.id, nullptr));
        expect_cm_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
        return {client, server};
    }
};

TEST_F(Automatic, QpsOfBothProtocolsShareACq) {
    const Options shared{.send_cq = make_cq(256), .recv_cq = make_cq(256)};
    const auto [client, server] = connect_through_cm(shared);
    const Link one = make_qp(shared);
    const Link other = make_qp(shared);
    const Buffer buffer = make_buffer(page);
    other.receive({buffer.sge(100, 50)});
    connect(one, by_lid(other.qp->qp_num));
    connect(other, by_lid(one.qp->qp_num));
    const auto [late_client, late_server] = connect_through_cm({});

    buffer.put(0, pattern(1, 50));
    one.run({.opcode = IBV_WR_SEND_WITH_IMM, .sges = {buffer.sge(0, 50)}, .immediate_or_key = 7});
    EXPECT_EQ(other.received().byte_len, 50U);
    client.run({IBV_WR_RDMA_READ, {buffer.sge(200, 50)}, buffer.remote() + 100});
    late_server.run({IBV_WR_RDMA_READ, {buffer.sge(300, 50)}, buffer.remote() + 200});
    EXPECT_EQ(buffer.get(300, 50), pattern(1, 50));
    EXPECT_EQ(client.try_post({IBV_WR_SEND_WITH_IMM}), EOPNOTSUPP);
}

TEST_F(Automatic, AQpMayChangeItsWayOfConnectingOnlyAfterReset) {
    const Link link = make_qp();
    connect(link, by_lid(link.qp->qp_num));
    rdma_cm_id* listener = make_listener();
    rdma_cm_id* id = resolve(port_of(listener));
    rdma_conn_param asked = parameters();
    asked.qp_num = link.qp->qp_num;
    EXPECT_EQ(error_of(rdma_connect(id, &asked)), EINVAL);
    must(link.try_move(IBV_QPS_RESET));
    must(rdma_connect(id, &asked));
    next_request(listener);
}

TEST_F(Automatic, ADatagramNamesItsSendersLid) {
    const Link link = make_datagram_qp();
    const Buffer buffer = make_buffer(page);
    ibv_ah_attr vector = by_lid(0).ah_attr;
    link.receive({buffer.sge()});
    send_datagram(link, make_ah(vector), link.qp->qp_num, "by LID");
    EXPECT_EQ(link.received().slid, vector.dlid);
    vector.dlid = 0;
    EXPECT_EQ(error_of(ibv_create_ah(pd, &vector)), EINVAL);
}

TEST_F(RoceByHand, TwoQpsOfOneProcessMoveDataAcrossThePsnWrap) {
    const Link one = make_qp();
    const Link other = make_qp();
    connect(one, attributes_for(other.qp->qp_num));
    connect(other, attributes_for(one.qp->qp_num));
    constexpr std::size_t size = 4096;
    const Buffer from = make_buffer(size);
    const Buffer to = make_buffer(size);
    from.put(0, pattern(1, size));
    one.run({IBV_WR_RDMA_WRITE, {from.sge()}, to.remote()});
    EXPECT_EQ(to.get(0, size), pattern(1, size));
    EXPECT_EQ(one.attributes().sq_psn, 6U);
    EXPECT_EQ(other.attributes().rq_psn, 6U);

    EXPECT_EQ(one.run({IBV_WR_ATOMIC_WRITE, {from.sge(8, 8)}, to.remote()}).opcode, IBV_WC_ATOMIC_WRITE);
    EXPECT_EQ(to.word(0), from.word(1));
    EXPECT_EQ(one.try_post({IBV_WR_ATOMIC_WRITE, {from.sge(0, 9)}, to.remote()}), EINVAL);

    one.post({});
    EXPECT_EQ(next_completion(one.qp->send_cq).status, IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_EQ(logged("no receive posted"), 1);
}

TEST_F(RoceByHand, AWrongPeerEndsInRetryExceeded) {
    const Link link = make_qp();
    ibv_qp_attr attributes = attributes_for(link.qp->qp_num ^ 1);
    attributes.retry_cnt = 1;
    connect(link, attributes);
    link.post({});
    EXPECT_EQ(next_completion(link.qp->send_cq).status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(logged("did not answer"), 1);
}

TEST_F(RoceByHand, AMistakeInTheAttributesIsNamedAndChangesNothing) {
    const Link link = make_qp();
    const ibv_qp_attr right = attributes_for(77);
    must(move(link.qp, right, IBV_QPS_INIT, for_init));
    const auto expect_refused = [&](const char* message, int mask,
                                    const std::function<void(ibv_qp_attr&)>& spoil) {
        ibv_qp_attr attributes = right;
        spoil(attributes);
        EXPECT_EQ(move(link.qp, attributes, IBV_QPS_RTR, mask), EINVAL) << message;
        EXPECT_EQ(logged(message), 1) << message;
    };
    expect_refused("needs IBV_QP_RQ_PSN", for_rtr & ~IBV_QP_RQ_PSN, [](auto&) {});
    expect_refused("not take IBV_QP_SQ_PSN", for_rtr | IBV_QP_SQ_PSN, [](auto&) {});
    expect_refused("path_mtu is 0", for_rtr, [](auto& bad) { bad.path_mtu = {}; });
    expect_refused("is_global", for_rtr, [](auto& bad) { bad.ah_attr.is_global = 0; });
    expect_refused("sgid_index is 255", for_rtr, [](auto& bad) { bad.ah_attr.grh.sgid_index = 255; });
    expect_refused("one IP version", for_rtr, [](auto& bad) { bad.ah_attr.grh.dgid.raw[0] = 0x20; });
    expect_refused("multicast is for UD", for_rtr,
                   [](auto& bad) { bad.ah_attr.grh.dgid = gid_of("239.1.1.1"); });
    EXPECT_EQ(link.state(), IBV_QPS_INIT);
    EXPECT_EQ(link.attributes().dest_qp_num, 0U);
}

TEST_F(RoceByHand, ADatagramNeedsTheQkeyAndCanBeAnsweredFromItsHeader) {
    const Link one = make_datagram_qp();
    const Link other = make_datagram_qp();
    const Buffer inbox = make_buffer(page);
    other.receive({inbox.sge()});
    one.receive({inbox.sge()});
    ibv_ah* ah = make_ah(vector_to());
    send_datagram(one, ah, other.qp->qp_num, "wrong", qkey + 1);
    send_datagram(one, ah, other.qp->qp_num, "question");
    ibv_wc wc = other.received();
    EXPECT_EQ(inbox.get(40, wc.byte_len - 40), "question");
    ibv_port_attr port{};
    must(ibv_query_port(context, 1, &port));
    EXPECT_EQ(port.qkey_viol_cntr, 1U);

    ibv_ah* back =
        own(ibv_create_ah_from_wc(pd, &wc, reinterpret_cast<ibv_grh*>(inbox.data), 1), ibv_destroy_ah);
    send_datagram(other, back, wc.src_qp, "answer");
    EXPECT_EQ(next_datagram(one, inbox), "answer");
    EXPECT_EQ(one.try_post(Request{}), EINVAL);  // It has no address handle.
    EXPECT_EQ(one.try_post({IBV_WR_RDMA_WRITE}), EINVAL);
}

TEST_F(RoceByHand, ADatagramThatIsTooLongLeavesTheReceiveUnlessThatIsShared) {
    ibv_srq* srq = make_srq(4);
    const Link own_queue = make_datagram_qp();
    const Link shared = make_datagram_qp(srq);
    const Buffer inbox = make_buffer(page);
    own_queue.receive({inbox.sge(0, 44)});
    for (int i = 0; i < 2; ++i) must(post_to_srq(srq, {inbox.sge(0, 44)}));
    ibv_ah* ah = make_ah(vector_to());
    for (const Link& to : {own_queue, shared}) {
        send_datagram(own_queue, ah, to.qp->qp_num, "spill");
        send_datagram(own_queue, ah, to.qp->qp_num, "fits");
        if (to.qp == shared.qp) {
            EXPECT_EQ(next_completion(to.qp->recv_cq).status, IBV_WC_LOC_LEN_ERR);
        }
        EXPECT_EQ(next_datagram(to, inbox), "fits");
    }
}

TEST_F(RoceByHand, AnAtomicWriteReachesAnOnDemandRegionAsTheDeviceSays) {
    constexpr std::uint32_t atomic_write = 1U << 7;  // IBV_ODP_SUPPORT_ATOMIC_WRITE, in later headers.
    const auto& capabilities = device_ex.odp_caps.per_transport_caps;
    EXPECT_NE(capabilities.rc_odp_caps & atomic_write, 0U);
    EXPECT_EQ((capabilities.uc_odp_caps | capabilities.ud_odp_caps) & atomic_write, 0U);
    const Link link = make_qp();
    connect(link, attributes_for(link.qp->qp_num));
    const Buffer from = make_buffer(page);
    const Buffer to = make_buffer(page, all_rights | IBV_ACCESS_ON_DEMAND);
    from.word(0) = 0x0123'4567'89ab'cdef;
    link.run({IBV_WR_ATOMIC_WRITE, {from.sge(0, 8)}, to.remote() + 16});
    EXPECT_EQ(to.word(2), from.word(0));
}

TEST_F(RoceByHand, AnAddressHandleKeepsItsPdBusy) {
    ibv_pd* domain = own(ibv_alloc_pd(context), ibv_dealloc_pd);
    ibv_ah_attr vector = vector_to();
    own(ibv_create_ah(domain, &vector), ibv_destroy_ah);
    EXPECT_EQ(destroy(domain), EBUSY);
}

// Attaching joins the group on every interface, so this runs in a network namespace.
using RoceMulticast = RoceByHand;

TEST_F(RoceMulticast, EachAttachedQpGetsOneCopyUntilItDetaches) {
    const ibv_gid group = gid_of("239.77.0.2");
    const Link stays = make_datagram_qp();
    const Link leaves = make_datagram_qp();
    const Buffer first = make_buffer(page);
    const Buffer second = make_buffer(page);
    for (const auto& [link, buffer] :
         {std::pair{stays, first}, {stays, first}, {leaves, second}, {leaves, second}}) {
        must(ibv_attach_mcast(link.qp, &group, 0));
        link.receive({buffer.sge()});
    }
    ibv_ah* ah = make_ah(vector_to("239.77.0.2"));
    send_datagram(stays, ah, 0xffffff, "both");
    EXPECT_EQ(next_datagram(stays, first) + next_datagram(leaves, second), "bothboth");
    must(ibv_detach_mcast(leaves.qp, &group, 0));
    send_datagram(stays, ah, 0xffffff, "one");
    EXPECT_EQ(next_datagram(stays, first), "one");
    EXPECT_TRUE(drain(leaves.qp->recv_cq).empty());

    EXPECT_EQ(ibv_detach_mcast(leaves.qp, &group, 0), EINVAL);
    EXPECT_EQ(ibv_attach_mcast(make_qp().qp, &group, 0), EINVAL);
    const ibv_gid unicast = gid_of("127.0.0.1");
    EXPECT_EQ(ibv_attach_mcast(stays.qp, &unicast, 0), EINVAL);
}

TEST_F(RoceMulticast, ItsLimitsAreReachedAndOneMoreIsRefused) {
    const ibv_gid crowded = gid_of("239.78.0.0");
    for (int i = 0; i <= device.max_mcast_qp_attach; ++i) {
        ASSERT_EQ(ibv_attach_mcast(make_datagram_qp().qp, &crowded, 0),
                  i < device.max_mcast_qp_attach ? 0 : ENOMEM);
    }
    const Link link = make_datagram_qp();
    for (int i = 1; i <= device.max_mcast_grp; ++i) {
        const ibv_gid group = gid_of("239.78." + std::to_string(i / 256) + "." + std::to_string(i % 256));
        ASSERT_EQ(ibv_attach_mcast(link.qp, &group, 0), i < device.max_mcast_grp ? 0 : ENOMEM);
    }
}

using RoceConnecting = Alone;

TEST_F(RoceConnecting, EachMessageHasItsOwnRoomForPrivateData) {
    rdma_cm_id* listener = make_listener();
    for (const bool accepts : {true, false}) {
        rdma_cm_id* client = resolve(port_of(listener));
        EXPECT_EQ(client->route.num_paths, 1);
        make_qp({}, client);
        rdma_conn_param request = parameters();
        must(rdma_connect(client, &request));
        rdma_cm_id* server = next_request(listener).id;
        const std::size_t room = accepts ? 196 : 148;
        const std::string data = pattern(2, room + 1);
        // The application's own QP, because librdmacm fails its QP when an accept does.
        const std::uint32_t qp_number = make_qp().qp->qp_num;
        const auto answer = [&](std::size_t size) {
            rdma_conn_param reply = parameters({}, std::string_view{data}.substr(0, size));
            reply.qp_num = qp_number;
            return error_of(accepts ? rdma_accept(server, &reply)
                                    : rdma_reject(server, data.data(), reply.private_data_len));
        };
        EXPECT_EQ(answer(room + 1), EINVAL);
        must(answer(room));
        const CmEvent event =
            expect_cm_event(client->channel, accepts ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_REJECTED);
        EXPECT_EQ(event.private_data, data.substr(0, room));
        EXPECT_EQ(event.status, accepts ? 0 : 28);
        if (accepts) expect_cm_event(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
    }
}

}  // namespace
}  // namespace verbs_test
