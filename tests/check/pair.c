#include "pair.h"

#include <unistd.h>

static struct end make_end(struct rdma_cm_id* id, struct ibv_pd* pd, int cq_depth, struct ibv_srq* srq) {
    struct end end = {
        .id = id, .channel = ibv_create_comp_channel(id->verbs), .memory = map_memory(buffer_size)};
    end.cq = ibv_create_cq(id->verbs, cq_depth, NULL, end.channel, 0);
    end.mr = ibv_reg_mr(pd, end.memory, buffer_size, EVERY_ACCESS);
    struct ibv_qp_init_attr init = {.send_cq = end.cq,
                                    .recv_cq = end.cq,
                                    .srq = srq,
                                    .cap = {queue_depth, queue_depth, 1, 1, 64},
                                    .qp_type = IBV_QPT_RC};
    MUST(end.cq != NULL && end.mr != NULL && rdma_create_qp(id, pd, &init) == 0);
    end.qp = id->qp;
    return end;
}

struct pair open_pair(int cq_depth, bool shared) {
    struct rdma_cm_id* listener = listen_on_loopback(AF_INET);
    struct pair pair = {.pd = ibv_alloc_pd(listener->verbs)};
    if (shared) pair.srq = ibv_create_srq(pair.pd, &(struct ibv_srq_init_attr){.attr = {queue_depth, 1}});
    struct rdma_conn_param terms = {.responder_resources = 4, .initiator_depth = 4, .retry_count = 7};
    pair.a = make_end(find_route_to(listener), pair.pd, cq_depth, NULL);
    pair.b = make_end(request_connection(pair.a.id, listener, &terms), pair.pd, cq_depth, pair.srq);
    accept_connection(pair.b.id, pair.a.id, &terms);
    MUST(rdma_destroy_id(listener) == 0);
    return pair;
}

void close_pair(struct pair* pair) {
    struct end* ends[] = {&pair->a, &pair->b};
    for (int i = 0; i < 2; ++i) {
        if (ends[i]->qp != NULL) rdma_destroy_qp(ends[i]->id);
    }
    if (pair->srq != NULL) MUST(ibv_destroy_srq(pair->srq) == 0);
    for (int i = 0; i < 2; ++i) {
        if (ends[i]->mr != NULL) MUST(ibv_dereg_mr(ends[i]->mr) == 0);
        if (ends[i]->cq != NULL) MUST(ibv_destroy_cq(ends[i]->cq) == 0);
        ibv_destroy_comp_channel(ends[i]->channel);
    }
    if (pair->pd != NULL) MUST(ibv_dealloc_pd(pair->pd) == 0);
    for (int i = 0; i < 2; ++i) MUST(rdma_destroy_id(ends[i]->id) == 0);
}

struct ibv_sge piece(const struct ibv_mr* mr, uint32_t length) {
    return (struct ibv_sge){(uintptr_t)mr->addr, length, mr->lkey};
}

void post_receive(struct ibv_qp* qp, struct ibv_sge sge) {
    struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    MUST((qp->srq != NULL ? ibv_post_srq_recv(qp->srq, &request, &refused)
                          : ibv_post_recv(qp, &request, &refused)) == 0);
}

int post(struct ibv_qp* qp, enum ibv_wr_opcode opcode, unsigned flags, struct ibv_sge sge, uint64_t iova,
         uint32_t rkey) {
    struct ibv_send_wr request = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = iova;
        request.wr.atomic.rkey = rkey;
    } else if (opcode == IBV_WR_SEND_WITH_INV) {
        request.invalidate_rkey = rkey;
    } else {
        request.wr.rdma.remote_addr = iova;
        request.wr.rdma.rkey = rkey;
    }
    struct ibv_send_wr* refused = NULL;
    return ibv_post_send(qp, &request, &refused);
}

enum ibv_wc_status await(struct ibv_cq* cq) {
    struct ibv_wc completion;
    int count = 0;
    while ((count = ibv_poll_cq(cq, 1, &completion)) == 0) usleep(50);
    MUST(count == 1);
    return completion.status;
}

enum ibv_wc_status run(struct pair* pair, enum ibv_wr_opcode opcode, struct ibv_sge sge) {
    MUST(post(pair->a.qp, opcode, IBV_SEND_SIGNALED, sge, (uintptr_t)pair->b.memory, pair->b.mr->rkey) == 0);
    return await(pair->a.cq);
}
