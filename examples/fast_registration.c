/* Exposes a 512 KiB I/O buffer to a peer by fast registration, as a storage protocol does.
 *
 *     weft run fast_registration                        one registration covers it
 *     weft run --profile chelsio-t3 fast_registration   the card's page lists hold only 10 pages
 *
 * Ask for the depth, and cut each transfer to fit it. A buffer that starts inside a page needs one more. */
#include <errno.h>
#include <infiniband/weftdv.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "loopback.h"

enum { io_size = 512 * 1024, misalignment = 512 };

/* Registers a piece, lets the server read it, and invalidates it again. */
static void transfer(struct connection connection, struct ibv_mr* mr, char* to, char* from, uint32_t length) {
    struct weftdv_fastreg request;
    weftdv_fastreg_init_va(&request, mr, ibv_inc_rkey(mr->rkey), IBV_ACCESS_REMOTE_READ, from, length);
    CHECK(run_request(connection.client, &request.wr) == IBV_WC_SUCCESS);
    CHECK(rdma_read(connection.server, to, length, request.iova, request.key) == IBV_WC_SUCCESS);
    struct ibv_send_wr invalidate = {.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = request.key};
    CHECK(run_request(connection.client, &invalidate) == IBV_WC_SUCCESS);
}

int main(void) {
    struct ibv_pd* pd = open_device();
    const uint64_t page_size = sysconf(_SC_PAGESIZE);
    const uint32_t pages_needed = io_size / page_size + 1;

    struct ibv_mr* mr = weftdv_alloc_mr(pd, pages_needed);
    printf("assuming a depth of %u: %s\n", pages_needed, mr != NULL ? "granted" : strerror(errno));
    if (mr != NULL) CHECK(ibv_dereg_mr(mr) == 0);

    struct weftdv_device_attr device = {0};
    CHECK(weftdv_query_device(pd->context, &device) == 0);
    const uint32_t depth =
        device.max_fast_reg_pages < pages_needed ? device.max_fast_reg_pages : pages_needed;
    mr = weftdv_alloc_mr(pd, depth);
    CHECK(mr != NULL);

    char* source = map_memory(misalignment + io_size) + misalignment;
    char* copy = map_memory(io_size);
    for (int i = 0; i < io_size; ++i) source[i] = (char)(i % 251);
    const struct connection connection = connect_to_self(pd, NULL);
    /* Under MPA without peer-to-peer mode, the server may send only after the client has. */
    CHECK(run_request(connection.client, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE}) ==
          IBV_WC_SUCCESS);

    int transfers = 0;
    for (uint64_t done = 0; done < io_size; ++transfers) {
        uint64_t length = weftdv_max_transfer(depth, page_size, (uintptr_t)(source + done) % page_size);
        if (length > io_size - done) length = io_size - done;
        transfer(connection, mr, copy + done, source + done, length);
        done += length;
    }
    CHECK(memcmp(copy, source, io_size) == 0);
    printf("asking first: depth %u, transfers %d, data intact\n", depth, transfers);
    return 0;
}
