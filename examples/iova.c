/* Advertises memory at addresses that are not its own.
 *
 *     weft run iova
 *
 * An iova is whatever 64-bit base the owner of a region chooses. The peer must send back all 64 bits of it.
 */
#include <infiniband/weftdv.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "loopback.h"

static const char greeting[] = "hello";
static const uint64_t kernel_address = 0xffff888012345000;
static const uint64_t dma_handle = 0x8000000000001000;

/* A refused access ends its connection, so each attempt has its own. */
static void try_read(struct ibv_pd* pd, const char* what, uint64_t iova, uint32_t rkey) {
    char seen[sizeof greeting] = "";
    const enum ibv_wc_status status =
        rdma_read(connect_to_self(pd, NULL).client, seen, sizeof seen, iova, rkey);
    printf("%s, %#" PRIx64 ": %s\n", what, iova, status == IBV_WC_SUCCESS ? seen : ibv_wc_status_str(status));
}

int main(void) {
    struct ibv_pd* pd = open_device();
    const size_t page_size = sysconf(_SC_PAGESIZE);
    char* memory = map_memory(3 * page_size);
    memcpy(memory, greeting, sizeof greeting);

    struct ibv_mr* high = ibv_reg_mr_iova(pd, memory, page_size, kernel_address, ALL_RIGHTS);
    CHECK(high != NULL);
    try_read(pd, "cut to 32 bits", (uint32_t)kernel_address, high->rkey);
    try_read(pd, "kernel address", kernel_address, high->rkey);

    struct ibv_mr* zero_based = ibv_reg_mr(pd, memory, page_size, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED);
    CHECK(zero_based != NULL);
    try_read(pd, "zero-based", 0, zero_based->rkey);

    /* Two pages that are not neighbours, with the greeting across the gap. */
    void* pages[] = {memory + 2 * page_size, memory};
    memcpy(memory + 3 * page_size - 2, greeting, 2);
    memcpy(memory, greeting + 2, sizeof greeting - 2);
    struct ibv_mr* fast = weftdv_alloc_mr(pd, 2);
    CHECK(fast != NULL);
    struct weftdv_fastreg request;
    weftdv_fastreg_init_dma(&request, fast, ibv_inc_rkey(fast->rkey), IBV_ACCESS_REMOTE_READ, dma_handle,
                            sizeof greeting, pages, 2, page_size, page_size - 2);
    CHECK(run_request(connect_to_self(pd, NULL).client, &request.wr) == IBV_WC_SUCCESS);
    try_read(pd, "DMA handle", dma_handle, request.key);
    return 0;
}
