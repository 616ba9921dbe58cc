/* Posts 1000 Writes to a send queue of 16, and asks for as few completions as it can.
 *
 *     weft run selective_signaling
 *
 * A request keeps its slot until its own completion, or a later one of its queue, has been polled. So at
 * least one request in every 16 must be signaled. siw and rxe do not enforce this; cards do. */
#include <stdio.h>
#include <string.h>

#include "loopback.h"

enum { write_count = 1000, depth = 16, never = write_count + 1 };

static char source[write_count];
static char target[write_count];

static void write_all(struct ibv_pd* pd, const char* what, int signal_every) {
    struct ibv_qp* qp = connect_to_self(pd, NULL).client;
    struct ibv_mr* from = ibv_reg_mr(pd, source, sizeof source, 0);
    struct ibv_mr* to = ibv_reg_mr(pd, target, sizeof target, ALL_RIGHTS);
    CHECK(from != NULL && to != NULL);

    int completions = 0;
    for (int i = 0; i < write_count; ++i) {
        const bool signaled = (i + 1) % signal_every == 0;
        struct ibv_sge sge = {(uintptr_t)&source[i], 1, from->lkey};
        struct ibv_send_wr request = {.sg_list = &sge,
                                      .num_sge = 1,
                                      .opcode = IBV_WR_RDMA_WRITE,
                                      .send_flags = signaled ? IBV_SEND_SIGNALED : 0,
                                      .wr.rdma = {(uintptr_t)&target[i], to->rkey}};
        struct ibv_send_wr* refused = NULL;
        const int error = ibv_post_send(qp, &request, &refused);
        if (error != 0) {
            printf("%s: Write %d failed: %s\n", what, i + 1, strerror(error));
            return;
        }
        if (!signaled) continue;
        CHECK(wait_for_completion(qp->send_cq).status == IBV_WC_SUCCESS);
        ++completions;
    }

    /* A Read is answered only after the Writes before it have been placed. */
    char seen[write_count];
    CHECK(rdma_read(qp, seen, sizeof seen, (uintptr_t)target, to->rkey) == IBV_WC_SUCCESS);
    CHECK(memcmp(seen, source, sizeof seen) == 0);
    printf("%s: %d Writes arrived, with %d completions\n", what, write_count, completions);
}

int main(void) {
    struct ibv_pd* pd = open_device();
    for (int i = 0; i < write_count; ++i) source[i] = (char)(i % 251 + 1);
    write_all(pd, "none signaled", never);
    write_all(pd, "one in 16 signaled", depth);
    return 0;
}
