/* Grows a shared receive queue that is in use.
 *
 *     weft run srq_resize                        the size is exact
 *     weft run --profile rxe srq_resize          4094 becomes 4095
 *     weft run --profile chelsio-t6 srq_resize   the card cannot resize
 *
 * Check the capability, accept any size that is at least the one asked for, and leave max_sge alone. */
#include <stdio.h>

#include "loopback.h"

enum { first_size = 8, wanted_size = 4094 };

static const char* verdict(bool holds) { return holds ? "holds" : "fails"; }

int main(void) {
    struct ibv_pd* pd = open_device();
    struct ibv_device_attr device;
    CHECK(ibv_query_device(pd->context, &device) == 0);
    const bool can_resize = (device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE) != 0;
    if (!can_resize) puts("this device cannot resize an SRQ, so it is created at its full size");

    struct ibv_srq_init_attr init = {.attr = {.max_wr = can_resize ? first_size : wanted_size, .max_sge = 1}};
    struct ibv_srq* srq = ibv_create_srq(pd, &init);
    CHECK(srq != NULL);
    const struct connection connection = connect_to_self(pd, srq);
    for (int i = 0; i < first_size; ++i) {
        struct ibv_recv_wr* refused = NULL;
        CHECK(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){.wr_id = i}, &refused) == 0);
    }

    struct ibv_srq_attr size = {.max_wr = wanted_size, .max_sge = 2};
    if (can_resize) CHECK(ibv_modify_srq(srq, &size, IBV_SRQ_MAX_WR) == 0);
    CHECK(ibv_query_srq(srq, &size) == 0);
    printf("max_wr is %u and max_sge is %u\n", size.max_wr, size.max_sge);
    printf("wrong test, max_wr == %d: %s\n", wanted_size, verdict(size.max_wr == wanted_size));
    printf("wrong test, max_sge == 2: %s\n", verdict(size.max_sge == 2));
    printf("right test, max_wr >= %d: %s\n", wanted_size, verdict(size.max_wr >= wanted_size));

    for (uint64_t i = 0; i < first_size; ++i) {
        CHECK(run_request(connection.client, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}) == IBV_WC_SUCCESS);
        const struct ibv_wc completion = wait_for_completion(connection.server->recv_cq);
        CHECK(completion.status == IBV_WC_SUCCESS && completion.wr_id == i);
    }
    printf("the %d receives that were posted before completed in order\n", first_size);
    return 0;
}
