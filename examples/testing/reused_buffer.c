/* A race: the buffer is used again before its Write has completed. It fails under `weft run --strict`. */
#include <stdio.h>
#include <string.h>

#include "../loopback.h"

int main(void) {
    struct ibv_pd* pd = open_device();
    struct ibv_qp* qp = connect_to_self(pd, NULL).client;
    static struct {
        char source[8];
        char sink[8];
    } memory = {.source = "first"};
    const struct ibv_mr* region = ibv_reg_mr(pd, &memory, sizeof memory, ALL_RIGHTS);
    CHECK(region != NULL);

    struct ibv_sge sge = {(uintptr_t)memory.source, sizeof memory.source, region->lkey};
    struct ibv_send_wr request = {.sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {(uintptr_t)memory.sink, region->rkey}};
    struct ibv_send_wr* refused = NULL;
    CHECK(ibv_post_send(qp, &request, &refused) == 0);
    memcpy(memory.source, "second", sizeof "second"); /* The mistake: this belongs after the next line. */
    CHECK(wait_for_completion(qp->send_cq).status == IBV_WC_SUCCESS);

    char seen[sizeof memory.sink] = "";
    CHECK(rdma_read(qp, seen, sizeof seen, (uintptr_t)memory.sink, region->rkey) == IBV_WC_SUCCESS);
    printf("the peer got '%s'\n", seen);
    return strcmp(seen, "first") != 0;
}
