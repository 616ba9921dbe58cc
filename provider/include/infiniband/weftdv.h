/* weft's extensions to libibverbs: fast registration. See weftdv(7). Link with `pkg-config --libs weftdv`. */
#ifndef INFINIBAND_WEFTDV_H
#define INFINIBAND_WEFTDV_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* The opcode of the completion of a register request. */
#define WEFTDV_WC_FASTREG IBV_WC_DRIVER1

/* In send_flags of an IBV_WR_RDMA_READ: invalidate the lkey of its only SGE once the data has arrived. */
#define WEFTDV_SEND_INVALIDATE_SINK (1U << 30)

struct weftdv_device_attr {
    uint64_t comp_mask;            /* Set to 0. Later fields will each have a bit. */
    uint64_t page_sizes;           /* Bit n is set if a page list may use pages of 2^n bytes. */
    uint64_t max_registered_bytes; /* UINT64_MAX: no limit. */
    uint64_t registered_bytes;
    uint32_t max_fast_reg_pages;
};

/* A register request. Fill it with one of the two initialisers, set wr.wr_id, wr.send_flags and wr.next as
 * for any request, and pass &wr to ibv_post_send. The request and its page list are copied when posted. */
struct weftdv_fastreg {
    struct ibv_send_wr wr;
    struct ibv_mr* mr;
    uint32_t key;        /* The region's lkey and rkey from now on. Only the low 8 bits may change. */
    unsigned int access; /* enum ibv_access_flags */
    uint64_t iova;       /* The address by which requests name the first byte. */
    uint64_t length;
    uint64_t page_size;
    uint64_t first_page_offset;
    void* const* pages; /* NULL: the pages are consecutive from first_page. */
    void* first_page;
    uint32_t num_pages;
};

bool weftdv_is_supported(struct ibv_device* device);

/* Returns 0 or an errno. */
int weftdv_query_device(struct ibv_context* context, struct weftdv_device_attr* attr);

/* Returns a region that is invalid until a register request fills it, or NULL with errno set: EINVAL if
 * max_pages is 0 or above max_fast_reg_pages. Free it with ibv_dereg_mr. */
struct ibv_mr* weftdv_alloc_mr(struct ibv_pd* pd, uint32_t max_pages);

/* Describes a range of virtual memory in the host's pages. Its iova is its address. */
void weftdv_fastreg_init_va(struct weftdv_fastreg* request, struct ibv_mr* mr, uint32_t key,
                            unsigned int access, void* address, size_t length);

/* Describes scattered pages, each aligned to page_size. The first byte lies first_page_offset into
 * pages[0], and its iova is dma_handle. */
void weftdv_fastreg_init_dma(struct weftdv_fastreg* request, struct ibv_mr* mr, uint32_t key,
                             unsigned int access, uint64_t dma_handle, uint64_t length, void* const* pages,
                             uint32_t num_pages, uint64_t page_size, uint64_t first_page_offset);

/* As first_page_offset below: the buffer may start anywhere in a page. */
#define WEFTDV_ANY_OFFSET UINT64_MAX

/* The longest transfer that fits max_pages pages when it starts first_page_offset into the first. */
uint64_t weftdv_max_transfer(uint32_t max_pages, uint64_t page_size, uint64_t first_page_offset);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
