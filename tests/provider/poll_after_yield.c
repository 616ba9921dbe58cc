/* A poll that gives its core away must not then report a CQ as empty that has filled meanwhile. */
#include <sched.h>
#include <stddef.h>

#include "examples/loopback.h"

static _Thread_local struct ibv_qp* to_flush;

/* Stands in for libc's, and for all that may happen while the thread is off its core. */
__attribute__((visibility("default"))) int sched_yield(void) {
    struct ibv_qp* qp = to_flush;
    to_flush = NULL;
    return qp != NULL ? ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) : 0;
}

int main(void) {
    struct ibv_qp* qp = connect_to_self(open_device(), NULL).client;
    struct ibv_recv_wr* refused = NULL;
    CHECK(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &refused) == 0);
    to_flush = qp;
    struct ibv_wc completion;
    int count = 0;
    for (int polls = 0; polls < 1000000 && to_flush != NULL; ++polls)
        count = ibv_poll_cq(qp->recv_cq, 1, &completion);
    CHECK(to_flush == NULL);
    CHECK(count == 1 && completion.status == IBV_WC_WR_FLUSH_ERR);
    return 0;
}
