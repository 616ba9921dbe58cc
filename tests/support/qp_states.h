// Connects a RoCE QP without rdma_cm, for the tests in C and in C++.
#pragma once

#include <infiniband/verbs.h>

// Returns the attributes that a QP needs on its way to INIT, RTR or RTS, as ibv_modify_qp(3) lists them.
static inline int required_mask(enum ibv_qp_type type, enum ibv_qp_state state) {
    const int connected = type == IBV_QPT_UD ? 0 : ~0;
    const int reliable = type == IBV_QPT_RC ? ~0 : 0;
    if (state == IBV_QPS_INIT)
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (state == IBV_QPS_RTR) {
        return (connected & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
               (reliable & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    }
    return IBV_QP_SQ_PSN |
           (reliable & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

// Takes a QP from RESET through INIT and RTR to RTS. Returns the first error, or 0.
static inline int bring_to_rts(struct ibv_qp* qp, struct ibv_qp_attr attributes) {
    const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    int error = 0;
    for (int i = 0; i < 3 && error == 0; ++i) {
        attributes.qp_state = states[i];
        error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | required_mask(qp->qp_type, states[i]));
    }
    return error;
}
