/* Two QPs of one process, connected over loopback, that can be taken apart without a leak. */
#ifndef TESTS_CHECK_PAIR_H
#define TESTS_CHECK_PAIR_H

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define ALL_RIGHTS                                                                                          \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | \
     IBV_ACCESS_MW_BIND)
#define MUST(condition) must((condition), #condition, __FILE__, __LINE__)

enum { queue_depth = 16, buffer_size = 1 << 17 };

struct end {
    struct rdma_cm_id* id;
    struct ibv_qp* qp;
    struct ibv_comp_channel* channel;
    struct ibv_cq* cq;
    char* memory;
    struct ibv_mr* mr; /* Of all its memory. */
};

struct pair {
    struct ibv_pd* pd;
    struct ibv_srq* srq;
    struct end a, b;
};

void must(bool holds, const char* condition, const char* file, int line);

/* With `shared`, b receives from an SRQ. */
struct pair open_pair(int cq_depth, bool shared);
/* It skips what is null. */
void close_pair(struct pair* pair);

char* map_buffer(void);
struct ibv_sge piece(const struct ibv_mr* mr, uint32_t length);
void post_receive(struct ibv_qp* qp, struct ibv_sge sge);
/* Returns what ibv_post_send does. */
int post(struct ibv_qp* qp, enum ibv_wr_opcode opcode, unsigned flags, struct ibv_sge sge, uint64_t iova,
         uint32_t rkey);
enum ibv_wc_status await(struct ibv_cq* cq);
/* A signaled request from a to the start of b's memory, and its status. */
enum ibv_wc_status run(struct pair* pair, enum ibv_wr_opcode opcode, struct ibv_sge sge);

#endif
