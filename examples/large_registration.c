/* Serves 1 TB to a peer, as 260 buffers of 65000 x 65000 bytes.
 *
 *     weft run large_registration                                all of them register at once
 *     weft run --profile chelsio-t6-windows large_registration   the 32nd fails
 *
 * A card's budget cannot be queried, so a program must be ready to give registrations back. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "loopback.h"

enum { buffer_count = 260 };
static const size_t buffer_size = (size_t)65000 * 65000;

static char* buffers[buffer_count];
static struct ibv_mr* regions[buffer_count];

static void register_all_at_once(struct ibv_pd* pd) {
    for (int i = 0; i < buffer_count; ++i) {
        regions[i] = ibv_reg_mr(pd, buffers[i], buffer_size, ALL_RIGHTS);
        if (regions[i] != NULL) continue;
        printf("all at once: buffer %d failed: %s\n", i + 1, strerror(errno));
        return;
    }
    printf("all at once: %d buffers registered\n", buffer_count);
}

/* Registers a buffer when it is needed, and makes room by deregistering idle ones. */
static struct ibv_mr* region_for(struct ibv_pd* pd, int wanted) {
    for (int idle = 0; regions[wanted] == NULL; ++idle) {
        regions[wanted] = ibv_reg_mr(pd, buffers[wanted], buffer_size, ALL_RIGHTS);
        if (regions[wanted] != NULL) break;
        CHECK(errno == ENOMEM);
        while (idle < buffer_count && regions[idle] == NULL) ++idle;
        CHECK(idle < buffer_count && ibv_dereg_mr(regions[idle]) == 0);
        regions[idle] = NULL;
    }
    return regions[wanted];
}

int main(void) {
    struct ibv_pd* pd = open_device();
    for (int i = 0; i < buffer_count; ++i) buffers[i] = map_memory(buffer_size);
    register_all_at_once(pd);

    const struct connection connection = connect_to_self(pd, NULL);
    for (int i = 0; i < buffer_count; ++i) {
        char* end = buffers[i] + buffer_size - sizeof i;
        memcpy(end, &i, sizeof i);
        const uint32_t rkey = region_for(pd, i)->rkey;
        int seen = -1;
        CHECK(rdma_read(connection.client, &seen, sizeof seen, (uintptr_t)end, rkey) == IBV_WC_SUCCESS);
        CHECK(seen == i);
    }
    printf("as needed: the peer read the end of all %d buffers\n", buffer_count);
    return 0;
}
