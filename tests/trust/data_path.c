// Scenarios of what posts, polls and events may ask of the threads that use them.
#include <sys/mman.h>

#include "pair.h"

enum { stack_size = 256 << 10, paint = 0x5c };

static unsigned char* stack;
static size_t deepest;

// These two bracket a call that is made from the same frame. A signal would use the stack too, but none
// comes.
static __attribute__((noinline)) void paint_stack(void) {
    for (volatile unsigned char* at = stack; at < (unsigned char*)__builtin_frame_address(0) - 256; ++at)
        *at = paint;
}

static __attribute__((noinline)) void measure_stack(void) {
    const volatile unsigned char* at = stack;
    while (*at == paint) ++at;
    const size_t depth = (size_t)((unsigned char*)__builtin_frame_address(0) - at);
    if (depth > deepest) deepest = depth;
}

#define MEASURED(call) (paint_stack(), (call), measure_stack())

static void* use_every_operation(void* argument) {
    const struct pair* pair = argument;
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND,
                                          IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD};
    const uint32_t sizes[] = {8, 3000, 70001, buffer_size};
    // The last round has a bad key, so that its connection breaks and a line is logged.
    for (int round = 0; round <= 20; ++round) {
        const enum ibv_wr_opcode opcode = round == 20 ? IBV_WR_RDMA_READ : opcodes[round % 5];
        struct ibv_sge local = whole(pair->client.region), into = whole(pair->server.region);
        local.length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : sizes[round % 4];
        local.lkey += round == 20;
        struct ibv_recv_wr receive = {.sg_list = &into, .num_sge = 1}, *refused = NULL;
        const bool is_received = opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
        if (is_received) MEASURED(ibv_post_recv(pair->server.id->qp, &receive, &refused));
        MEASURED(post(pair->client.id->qp, opcode, 0, local, grant_of(pair->server.region)));
        struct ibv_wc completion;
        for (int left = 1 + is_received; left != 0;) {
            paint_stack();
            for (int polls = 0; polls < 200 && left != 0; ++polls) {
                if (ibv_poll_cq(polls % 2 == 0 ? pair->client.cq : pair->server.cq, 1, &completion) == 0)
                    continue;
                REQUIRE((completion.status == IBV_WC_SUCCESS) == (round != 20));
                --left;
            }
            measure_stack();
        }
    }
    return NULL;
}

static void stack_use(void) {
    struct pair pair = connect_pair();
    stack = mmap(NULL, stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    REQUIRE(pthread_attr_init(&attributes) == 0 &&
            pthread_attr_setstack(&attributes, stack, stack_size) == 0);
    REQUIRE(pthread_create(&thread, &attributes, use_every_operation, &pair) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
    printf("deepest %zu\n", deepest);
}

static _Atomic bool has_finished;

static void* scribble(void* bytes) {
    for (uint64_t state = 1; !has_finished;) ++((volatile char*)bytes)[next_random(&state) % 40000];
    return NULL;
}

// A card sends the old bytes or the new ones.
static void changing_source(void) {
    const struct pair pair = connect_pair();
    const bool reads = strcmp(variant, "read") == 0;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, scribble, (reads ? pair.server : pair.client).region->addr) == 0);
    struct ibv_sge local = whole(pair.client.region);
    for (int round = 0; round < 300; ++round) {
        local.length = 600 + 997 * round;
        post(pair.client.id->qp, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0, local,
             grant_of(pair.server.region));
        REQUIRE(next_completion(&pair.client).status == IBV_WC_SUCCESS);
    }
    has_finished = true;
    REQUIRE(pthread_join(thread, NULL) == 0);
    transfer(&pair);
}

static _Atomic bool has_handled;

// This thread is slow to handle its completion, but never sleeps meanwhile.
static void* handle_slowly(void* server) {
    REQUIRE(next_completion(server).status == IBV_WC_SUCCESS);
    for (const double end = now() + 300e-6; now() < end;) continue;
    has_handled = true;
    return NULL;
}

// Each round has a new channel and a new thread, which may be asleep when its completion comes or have yet to
// run.
static void disconnected_comes_last(void) {
    for (int round = 0; round < 20; ++round) {
        struct pair pair = connect_pair();
        REQUIRE(ibv_req_notify_cq(pair.server.cq, 0) == 0);
        struct ibv_recv_wr receive = {0}, *refused = NULL;
        REQUIRE(ibv_post_recv(pair.server.id->qp, &receive, &refused) == 0);
        has_handled = false;
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, handle_slowly, &pair.server) == 0);
        post(pair.client.id->qp, IBV_WR_SEND, 0, (struct ibv_sge){0}, (struct grant){0});
        for (struct ibv_wc sent; ibv_poll_cq(pair.client.cq, 1, &sent) == 0;) continue;
        REQUIRE(rdma_disconnect(pair.client.id) == 0);
        await_event(RDMA_CM_EVENT_DISCONNECTED);
        await_event(RDMA_CM_EVENT_DISCONNECTED);
        REQUIRE(has_handled && pthread_join(thread, NULL) == 0);
        destroy_pair(&pair);
        REQUIRE(ibv_destroy_comp_channel(completions) == 0);
        REQUIRE((completions = ibv_create_comp_channel(pd->context)) != NULL);
    }
}

const struct scenario data_path_scenarios[] = {
    {"stack_use", stack_use},
    {"changing_source", changing_source},
    {"disconnected_comes_last", disconnected_comes_last},
    {0},
};
