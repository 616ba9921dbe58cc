/* Lesson 9: two RoCE QPs are connected by hand, and the client writes 2500 bytes. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "lesson.h"

enum { port = 1, first_psn = 100, length = 2500 };

static struct ibv_qp* create_qp(struct ibv_pd* pd) {
    struct ibv_cq* cq = ibv_create_cq(pd->context, 32, NULL, NULL, 0);
    CHECK(cq != NULL);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC};
    struct ibv_qp* qp = ibv_create_qp(pd, &init);
    CHECK(qp != NULL);
    return qp;
}

/* A RoCEv2 address, or GID, is an IP address. */
static struct ibv_ah_attr path_over_loopback(struct ibv_context* context) {
    struct ibv_ah_attr path = {.is_global = 1, .port_num = port, .grh.hop_limit = 64};
    CHECK(inet_pton(AF_INET6, "::ffff:127.0.0.1", &path.grh.dgid) == 1);
    for (union ibv_gid own;; ++path.grh.sgid_index) {
        CHECK(ibv_query_gid(context, port, path.grh.sgid_index, &own) == 0);
        if (memcmp(own.raw, path.grh.dgid.raw, sizeof own.raw) == 0) return path;
    }
}

static void connect_qp(struct ibv_qp* qp, uint32_t peer) {
    /* No timeout and no retries, so that a busy machine adds no packets to the trace. Real programs need
     * both. */
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT,
                             .port_num = port,
                             .qp_access_flags = ALL_RIGHTS,
                             .ah_attr = path_over_loopback(qp->context),
                             .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = peer,
                             .rq_psn = first_psn,
                             .sq_psn = first_psn,
                             .max_dest_rd_atomic = 1,
                             .max_rd_atomic = 1};
    CHECK(ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    to.qp_state = IBV_QPS_RTR;
    CHECK(ibv_modify_qp(qp, &to,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    to.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(qp, &to,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

int main(void) {
    struct ibv_pd* pd = open_device();
    if (pd->context->device->transport_type != IBV_TRANSPORT_IB) {
        fputs("roce_write: this device speaks iWARP; start the program with `weft run --protocol roce`\n",
              stderr);
        return 2;
    }
    const struct buffer source = register_buffer(pd, 0x10000);
    const struct buffer target = register_buffer(pd, 0x20000);
    struct connection connection;
    connection.client = create_qp(pd);
    connection.server = create_qp(pd);
    connect_qp(connection.client, connection.server->qp_num);
    connect_qp(connection.server, connection.client->qp_num);
    memset(source.bytes, 'x', length);

    struct ibv_sge data = part_of(source, 0, length);
    struct ibv_send_wr write = {.wr_id = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .sg_list = &data,
                                .num_sge = 1,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {target.iova, target.rkey}};
    post(connection.client, &write);
    show_completions(connection, 1, 0);
    printf("%d bytes were placed\n", bytes_placed(target));
    return 0;
}
