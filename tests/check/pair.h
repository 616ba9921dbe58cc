/* Two QPs of one process, connected over loopback, that can be taken apart without a leak. */
#pragma once

#include "examples/loopback.h"

#define EVERY_ACCESS (ALL_RIGHTS | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)
#define MUST CHECK

enum { queue_depth = 16, buffer_size = 1 << 17 };

struct end {
    struct rdma_cm_id* id;
    struct ibv_qp* qp;
    struct ibv_comp_channel* channel;
    struct ibv_cq* cq;
    char* memory;
    struct ibv_mr* mr; /* It covers all of `memory`. */
};

struct pair {
    struct ibv_pd* pd;
    struct ibv_srq* srq;
    struct end a, b;
};

/* With `shared`, b receives from an SRQ. */
struct pair open_pair(int cq_depth, bool shared);
/* Destroys the pair's objects, and skips those that are null. */
void close_pair(struct pair* pair);

struct ibv_sge piece(const struct ibv_mr* mr, uint32_t length);
void post_receive(struct ibv_qp* qp, struct ibv_sge sge);
/* Returns what ibv_post_send does. */
int post(struct ibv_qp* qp, enum ibv_wr_opcode opcode, unsigned flags, struct ibv_sge sge, uint64_t iova,
         uint32_t rkey);
enum ibv_wc_status await(struct ibv_cq* cq);
/* Runs a signaled request from a to the start of b's memory, and returns its status. */
enum ibv_wc_status run(struct pair* pair, enum ibv_wr_opcode opcode, struct ibv_sge sge);
