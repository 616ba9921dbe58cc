/* Usage: mistakes CASE wrong|right. Each case makes one mistake with verbs, or does the same job correctly.
 */
#include <infiniband/weftdv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

static bool wrong;
static struct pair pair;

static int write_to_b(unsigned flags, struct ibv_sge sge) {
    return post(pair.a.qp, IBV_WR_RDMA_WRITE, flags, sge, (uintptr_t)pair.b.memory, pair.b.mr->rkey);
}

static void start_send(unsigned flags, struct ibv_sge sge) {
    MUST(post(pair.a.qp, IBV_WR_SEND, flags, sge, 0, 0) == 0);
}

static void succeeds(struct ibv_cq* cq) { MUST(await(cq) == IBV_WC_SUCCESS); }

/* Only a wrong run's Read is refused. */
static void read_from_b(uint64_t iova, uint32_t rkey) {
    MUST(post(pair.a.qp, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, piece(pair.a.mr, 8), iova, rkey) == 0);
    MUST((await(pair.a.cq) != IBV_WC_SUCCESS) == wrong);
}

static void run_on_b(struct ibv_send_wr* request) {
    struct ibv_send_wr* refused = NULL;
    request->send_flags |= IBV_SEND_SIGNALED;
    MUST(ibv_post_send(pair.b.qp, request, &refused) == 0);
    succeeds(pair.b.cq);
}

static void drop_region(struct end* end) {
    MUST(ibv_dereg_mr(end->mr) == 0);
    end->mr = NULL;
}

static void reopen(int cq_depth, bool shared) {
    close_pair(&pair);
    pair = open_pair(cq_depth, shared);
}

static void never_signaled(void) {
    for (int i = 1; i <= 3 * queue_depth; ++i) {
        const bool signaled = !wrong && i % queue_depth == 0;
        if (write_to_b(signaled ? IBV_SEND_SIGNALED : 0, piece(pair.a.mr, 8)) != 0) return MUST(wrong);
        if (signaled) succeeds(pair.a.cq);
    }
    MUST(!wrong);
}

/* The right run has the same small CQ, and polls in time. */
static void more_sends_than_cq(void) {
    reopen(4, false);
    for (int i = 0; i < 5; ++i) {
        MUST(write_to_b(IBV_SEND_SIGNALED, piece(pair.a.mr, 8)) == 0);
        if (!wrong) succeeds(pair.a.cq);
    }
}

static void more_receives_than_cq(void) {
    reopen(4, false);
    for (int i = 0; i < 4 + wrong; ++i) post_receive(pair.b.qp, piece(pair.b.mr, 8));
}

static void more_shared_receives_than_cq(void) {
    reopen(4, true);
    for (int i = 0; i < 4; ++i) post_receive(pair.b.qp, piece(pair.b.mr, 8));
    start_send(0, piece(pair.a.mr, 8));
    if (!wrong) succeeds(pair.b.cq);
    post_receive(pair.b.qp, piece(pair.b.mr, 8));
}

/* A flush completes unsignaled requests too. */
static void flush_overruns_cq(void) {
    reopen(4, false);
    MUST(ibv_modify_qp(pair.a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    for (int i = 0; i < 4 + wrong; ++i) MUST(write_to_b(0, piece(pair.a.mr, 8)) == 0);
}

/* The Read ends after the Send has met its fate. */
static void send_without_receive(void) {
    if (!wrong) post_receive(pair.b.qp, piece(pair.b.mr, 8));
    start_send(0, piece(pair.a.mr, 8));
    read_from_b((uintptr_t)pair.b.memory, pair.b.mr->rkey);
}

static void reuse_before_completion(void) {
    pair.a.memory[4999] = 1;
    for (volatile int i = 0; i < 3; ++i) {
        MUST(write_to_b(IBV_SEND_SIGNALED, piece(pair.a.mr, 5000)) == 0);
        while (((volatile char*)pair.b.memory)[4999] != pair.a.memory[4999]) usleep(50);
        if (wrong) ++pair.a.memory[4999];
        succeeds(pair.a.cq);
        ++pair.a.memory[4999];
    }
}

static void reuse_end_of_large_buffer(void) {
    enum { size = 5 << 20 };
    char* memory = calloc(2, size);
    struct ibv_mr* mr = ibv_reg_mr(pair.pd, memory, 2 * size, EVERY_ACCESS);
    memory[size - 1] = 1;
    MUST(post(pair.a.qp, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, piece(mr, size), (uintptr_t)memory + size,
              mr->rkey) == 0);
    while (((volatile char*)memory)[2 * size - 1] == 0) usleep(50);
    if (wrong) memory[size - 1] = 2;
    succeeds(pair.a.cq);
    MUST(ibv_dereg_mr(mr) == 0);
    free(memory);
}

/* The right run's data is inline. */
static void reuse_after_unsignaled(void) {
    MUST(write_to_b(wrong ? 0 : IBV_SEND_INLINE, piece(pair.a.mr, 8)) == 0);
    pair.a.memory[0] = 1;
    MUST(run(&pair, IBV_WR_RDMA_WRITE, piece(pair.a.mr, 8)) == IBV_WC_SUCCESS);
}

/* The peer's answer, here into the same buffer, shows that the request has arrived. */
static void reuse_before_answer(void) {
    post_receive(pair.a.qp, piece(pair.a.mr, 8));
    post_receive(pair.b.qp, piece(pair.b.mr, 8));
    start_send(0, piece(pair.a.mr, 8));
    if (wrong) pair.a.memory[0] = 1;
    succeeds(pair.b.cq);
    pair.b.memory[1] = 2;
    MUST(post(pair.b.qp, IBV_WR_SEND, 0, piece(pair.b.mr, 8), 0, 0) == 0);
    succeeds(pair.a.cq);
    pair.a.memory[2] = 3;
    MUST(run(&pair, IBV_WR_RDMA_WRITE, piece(pair.a.mr, 8)) == IBV_WC_SUCCESS);
}

/* The right run's Read fills the buffer that its fenced Write then sends. */
static void reuse_after_fence(void) {
    pair.b.memory[0] = 1;
    if (!wrong)
        MUST(post(pair.a.qp, IBV_WR_RDMA_READ, 0, piece(pair.a.mr, 8), (uintptr_t)pair.b.memory,
                  pair.b.mr->rkey) == 0);
    MUST(write_to_b(IBV_SEND_SIGNALED | IBV_SEND_FENCE, piece(pair.a.mr, 8)) == 0);
    if (wrong) pair.a.memory[0] = 1;
    succeeds(pair.a.cq);
}

static void deregister_under_send(void) {
    MUST(write_to_b(IBV_SEND_SIGNALED, piece(pair.a.mr, 8)) == 0);
    if (!wrong) succeeds(pair.a.cq);
    drop_region(&pair.a);
}

static void deregister_under_receive(void) {
    post_receive(pair.b.qp, piece(pair.b.mr, 8));
    if (!wrong) MUST(rdma_disconnect(pair.b.id) == 0);
    drop_region(&pair.b);
}

static void deregister_under_peer(void) {
    const uint32_t rkey = pair.b.mr->rkey;
    if (wrong) drop_region(&pair.b);
    read_from_b((uintptr_t)pair.b.memory, rkey);
}

static void post_with_deregistered_key(void) {
    const struct ibv_sge sge = piece(pair.a.mr, 8);
    if (wrong) drop_region(&pair.a);
    MUST(write_to_b(IBV_SEND_SIGNALED, sge) == 0);
    MUST(await(pair.a.cq) == (wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
}

/* Unlike munmap, this lets no other mapping take its place. */
static void take_away(char* memory) {
    MUST(mmap(memory, buffer_size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == memory);
}

static void unmap_before_send(void) {
    if (wrong) take_away(pair.a.memory);
    MUST(write_to_b(IBV_SEND_SIGNALED, piece(pair.a.mr, 8)) == 0);
    MUST(await(pair.a.cq) == (wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
}

/* It waits until the data has arrived, so that it does not pull the pages from under a copy. */
static void unmap_under_send(void) {
    pair.a.memory[7] = 1;
    MUST(write_to_b(IBV_SEND_SIGNALED, piece(pair.a.mr, 8)) == 0);
    while (((volatile char*)pair.b.memory)[7] == 0) usleep(50);
    if (!wrong) succeeds(pair.a.cq);
    take_away(pair.a.memory);
    if (wrong) (void)await(pair.a.cq);
}

static void unmap_under_peer(void) {
    if (wrong) take_away(pair.b.memory);
    read_from_b((uintptr_t)pair.b.memory, pair.b.mr->rkey);
}

static void unmap_under_receive(void) {
    post_receive(pair.b.qp, piece(pair.b.mr, 8));
    if (!wrong) MUST(rdma_disconnect(pair.b.id) == 0);
    MUST(munmap(pair.b.memory, buffer_size) == 0);
    rdma_destroy_qp(pair.b.id);
    pair.b.qp = NULL;
}

static void remap_under_receive(void) {
    post_receive(pair.b.qp, piece(pair.b.mr, 8));
    if (!wrong) MUST(rdma_disconnect(pair.b.id) == 0);
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    MUST(mmap(pair.b.memory, buffer_size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED);
    rdma_destroy_qp(pair.b.id);
    pair.b.qp = NULL;
}

static void read_at(uint64_t region_iova, uint64_t access_iova) {
    struct ibv_mr* mr = ibv_reg_mr_iova(pair.pd, pair.b.memory, buffer_size, region_iova, EVERY_ACCESS);
    read_from_b(access_iova, mr->rkey);
    MUST(ibv_dereg_mr(mr) == 0);
}

static const uint64_t high = 0x7f1280001000;

static void iova_cut_by_peer(void) { read_at(high, wrong ? (uint32_t)high + 8 : high + 8); }

static void iova_sign_extended(void) { read_at(high, wrong ? (uint64_t)(int32_t)high : high); }

static void iova_cut_by_owner(void) { read_at(wrong ? (uint32_t)high : high, high); }

/* The right run misses too, but not for that reason. */
static void iova_merely_wrong(void) {
    const uint64_t iova = wrong ? (uint32_t)high : (uint32_t)high + buffer_size;
    wrong = true;
    read_at(high, iova);
}

static uint32_t register_fast(struct ibv_mr* mr) {
    struct weftdv_fastreg request;
    weftdv_fastreg_init_va(&request, mr, ibv_inc_rkey(mr->rkey), IBV_ACCESS_REMOTE_READ, pair.b.memory, 4096);
    run_on_b(&request.wr);
    return request.key;
}

static void old_key_after_local_invalidate(void) {
    struct ibv_mr* mr = weftdv_alloc_mr(pair.pd, 2);
    const uint32_t old_key = register_fast(mr);
    run_on_b(&(struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = old_key});
    const uint32_t new_key = register_fast(mr);
    read_from_b((uintptr_t)pair.b.memory, wrong ? old_key : new_key);
    MUST(ibv_dereg_mr(mr) == 0);
}

static void key_after_send_with_invalidate(void) {
    struct ibv_mr* mr = weftdv_alloc_mr(pair.pd, 2);
    const uint32_t key = register_fast(mr);
    post_receive(pair.b.qp, piece(pair.b.mr, 8));
    if (!wrong) read_from_b((uintptr_t)pair.b.memory, key);
    MUST(post(pair.a.qp, IBV_WR_SEND_WITH_INV, 0, piece(pair.a.mr, 8), 0, key) == 0);
    succeeds(pair.b.cq);
    if (wrong) read_from_b((uintptr_t)pair.b.memory, key);
    MUST(ibv_dereg_mr(mr) == 0);
}

static void old_key_after_rebinding(void) {
    struct ibv_mw* window = ibv_alloc_mw(pair.pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {
        .send_flags = IBV_SEND_SIGNALED,
        .bind_info = {pair.b.mr, (uintptr_t)pair.b.memory, 64, IBV_ACCESS_REMOTE_READ}};
    uint32_t keys[2];
    for (int i = 0; i < 2; ++i) {
        MUST(ibv_bind_mw(pair.b.qp, window, &bind) == 0);
        succeeds(pair.b.cq);
        keys[i] = window->rkey;
    }
    read_from_b((uintptr_t)pair.b.memory, keys[wrong ? 0 : 1]);
    MUST(ibv_dealloc_mw(window) == 0);
}

static void get_completion_event(void) {
    struct ibv_cq* cq = NULL;
    void* context = NULL;
    MUST(ibv_req_notify_cq(pair.a.cq, 0) == 0 && write_to_b(IBV_SEND_SIGNALED, piece(pair.a.mr, 8)) == 0);
    MUST(ibv_get_cq_event(pair.a.channel, &cq, &context) == 0);
    succeeds(cq);
}

static void completion_event_kept(void) {
    get_completion_event();
    if (!wrong) ibv_ack_cq_events(pair.a.cq, 1);
    rdma_destroy_qp(pair.a.id);
    MUST((ibv_destroy_cq(pair.a.cq) != 0) == wrong);
    pair.a.qp = NULL;
    pair.a.cq = NULL;
    if (wrong) exit(0);
}

static void cm_event_kept(void) {
    struct rdma_cm_id* id = NULL;
    struct rdma_cm_event* event = NULL;
    MUST(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_resolve_addr(id, NULL, rdma_get_peer_addr(pair.a.id), 1000) == 0);
    MUST(rdma_get_cm_event(id->channel, &event) == 0);
    if (!wrong) rdma_ack_cm_event(event);
    MUST((rdma_destroy_id(id) != 0) == wrong);
}

static void async_event_kept_until_exit(void) {
    reopen(64, true);
    MUST(ibv_modify_qp(pair.b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    struct ibv_async_event event;
    MUST(ibv_get_async_event(pair.pd->context, &event) == 0);
    if (wrong) exit(0);
    ibv_ack_async_event(&event);
}

static void region_left_at_exit(void) {
    struct ibv_pd* pd = ibv_alloc_pd(pair.pd->context);
    for (volatile int i = 0; i < 3; ++i) {
        struct ibv_mr* mr = ibv_reg_mr(pd, pair.a.memory, 64, 0);
        if (!wrong) MUST(ibv_dereg_mr(mr) == 0);
    }
    if (!wrong) MUST(ibv_dealloc_pd(pd) == 0);
}

static void cq_left_at_close(void) {
    struct ibv_context* context = ibv_open_device(pair.pd->context->device);
    struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    if (!wrong) MUST(ibv_destroy_cq(cq) == 0);
    MUST(ibv_close_device(context) == 0);
}

static struct ibv_pd* left_to_the_destructor;

__attribute__((destructor)) static void clean_up(void) {
    if (left_to_the_destructor != NULL && !wrong) MUST(ibv_dealloc_pd(left_to_the_destructor) == 0);
}

static void pd_left_to_destructor(void) {
    left_to_the_destructor = ibv_alloc_pd(ibv_open_device(pair.pd->context->device));
}

/* The parent's objects are not the child's to destroy. */
static void pd_left_in_child(void) {
    const pid_t child = fork();
    if (child == 0) {
        struct ibv_pd* pd = ibv_alloc_pd(pair.pd->context);
        if (!wrong) MUST(ibv_dealloc_pd(pd) == 0);
        exit(0);
    }
    MUST(waitpid(child, NULL, 0) == child);
}

#define CASE(name) {#name, name}
static const struct {
    const char* name;
    void (*run)(void);
} cases[] = {
    CASE(never_signaled),
    CASE(more_sends_than_cq),
    CASE(more_receives_than_cq),
    CASE(more_shared_receives_than_cq),
    CASE(flush_overruns_cq),
    CASE(send_without_receive),
    CASE(reuse_before_completion),
    CASE(reuse_end_of_large_buffer),
    CASE(reuse_after_unsignaled),
    CASE(reuse_before_answer),
    CASE(reuse_after_fence),
    CASE(deregister_under_send),
    CASE(deregister_under_receive),
    CASE(deregister_under_peer),
    CASE(post_with_deregistered_key),
    CASE(unmap_before_send),
    CASE(unmap_under_send),
    CASE(unmap_under_peer),
    CASE(unmap_under_receive),
    CASE(remap_under_receive),
    CASE(iova_cut_by_peer),
    CASE(iova_sign_extended),
    CASE(iova_cut_by_owner),
    CASE(iova_merely_wrong),
    CASE(old_key_after_local_invalidate),
    CASE(key_after_send_with_invalidate),
    CASE(old_key_after_rebinding),
    CASE(completion_event_kept),
    CASE(cm_event_kept),
    CASE(async_event_kept_until_exit),
    CASE(region_left_at_exit),
    CASE(cq_left_at_close),
    CASE(pd_left_to_destructor),
    CASE(pd_left_in_child),
};

int main(int argc, char** argv) {
    MUST(argc == 3);
    wrong = strcmp(argv[2], "wrong") == 0;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
        if (strcmp(cases[i].name, argv[1]) != 0) continue;
        pair = open_pair(64, false);
        cases[i].run();
        close_pair(&pair);
        printf("finished\n");
        return 0;
    }
    return 2;
}
