// soak_mixed server|client ADDRESS PORT SECONDS PAUSE_US: eight threads of mixed, checked traffic.
//
// Each thread has a connection and a CQ. They share a PD, and the server's share an SRQ. A client thread
// posts a batch of Writes, Reads and atomics, and then a Send that says what the server's memory must now
// hold. All the while both sides resize their queues and register their memory anew.
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

enum { threads = 8, slots = 8, slot_size = 256 << 10, most_text = 16 << 10, receives = 2 * threads };

struct content {
    uint64_t seed;
    uint32_t size;
};

struct letter {
    bool is_last;
    struct content slots[slots];
    struct content text;
    char bytes[most_text];
};

struct memory {
    uint64_t counters[slots];
    struct grant answer;
    struct letter letter;
    char slots[slots][slot_size];
};

struct lane {
    pthread_t thread;
    struct rdma_cm_id* id;
    struct ibv_cq* cq;
    struct ibv_mr* region;
    struct memory* memory;
    struct grant theirs;
    uint64_t random;
    uint64_t counted[slots];
    uint64_t requests, bytes, resizes, registrations;
};

static struct ibv_pd* pd;
static struct ibv_srq* srq;
static struct letter letters[receives];
static struct ibv_mr* letters_region;
static double deadline;
static unsigned pause_us;

static bool one_in(struct lane* lane, unsigned chances) { return next_random(&lane->random) % chances == 0; }

static struct ibv_sge part(const struct lane* lane, const void* start, size_t size) {
    return (struct ibv_sge){(uintptr_t)start, (uint32_t)size, lane->region->lkey};
}

// Now and then it polls for a while before it sleeps, so that the threads take over from each other.
static struct ibv_wc next_completion(struct lane* lane) {
    struct ibv_wc completion;
    int count = 0;
    for (int polls = one_in(lane, 16) ? 64 : 1; count == 0 && polls != 0; --polls) {
        count = ibv_poll_cq(lane->cq, 1, &completion);
    }
    while (count == 0) {
        REQUIRE(ibv_req_notify_cq(lane->cq, 0) == 0);
        if ((count = ibv_poll_cq(lane->cq, 1, &completion)) != 0) break;
        struct ibv_cq* which = NULL;
        void* unused = NULL;
        REQUIRE(ibv_get_cq_event(lane->cq->channel, &which, &unused) == 0);
        ibv_ack_cq_events(which, 1);
    }
    REQUIRE(count == 1 && completion.status == IBV_WC_SUCCESS);
    return completion;
}

static void register_memory(struct lane* lane) {
    ++lane->registrations;
    if (lane->region != NULL && one_in(lane, 2)) {
        return REQUIRE(ibv_rereg_mr(lane->region,
                                    IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL,
                                    lane->memory, sizeof *lane->memory, all_access) == 0);
    }
    if (lane->region != NULL) REQUIRE(ibv_dereg_mr(lane->region) == 0);
    REQUIRE((lane->region = ibv_reg_mr(pd, lane->memory, sizeof *lane->memory, all_access)) != NULL);
}

static void maybe_resize(struct lane* lane) {
    if (!one_in(lane, 8)) return;
    ++lane->resizes;
    REQUIRE(ibv_resize_cq(lane->cq, 2 * slots + (int)random_size(&lane->random, 1024)) == 0);
    struct ibv_srq_attr shape = {.max_wr = receives + random_size(&lane->random, 1024)};
    if (srq != NULL) REQUIRE(ibv_modify_srq(srq, &shape, IBV_SRQ_MAX_WR) == 0);
}

static void post_letter(uint64_t index) {
    struct ibv_sge buffer = {(uintptr_t)&letters[index], sizeof letters[index], letters_region->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &buffer, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    REQUIRE(ibv_post_srq_recv(srq, &request, &refused) == 0);
}

static void* serve(void* argument) {
    struct lane* lane = argument;
    for (;;) {
        const struct ibv_wc completion = next_completion(lane);
        if (completion.opcode != IBV_WC_RECV) continue;
        const struct letter* letter = &letters[completion.wr_id];
        if (letter->is_last) return NULL;
        REQUIRE(completion.byte_len == offsetof(struct letter, bytes) + letter->text.size);
        REQUIRE(holds(letter->bytes, letter->text.size, letter->text.seed));
        for (int slot = 0; slot < slots; ++slot) {
            REQUIRE(holds(lane->memory->slots[slot], letter->slots[slot].size, letter->slots[slot].seed));
        }
        post_letter(completion.wr_id);
        maybe_resize(lane);
        if (one_in(lane, 8)) register_memory(lane);
        lane->memory->answer.key = lane->region->rkey;
        // The answer goes inline, because RoCE may send it again when the lkey has gone.
        struct ibv_sge answer = {(uintptr_t)&lane->memory->answer, sizeof(struct grant), 0};
        struct ibv_send_wr request = {.sg_list = &answer,
                                      .num_sge = 1,
                                      .opcode = IBV_WR_SEND,
                                      .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
        struct ibv_send_wr* refused = NULL;
        REQUIRE(ibv_post_send(lane->id->qp, &request, &refused) == 0);
    }
}

static void post_on_slot(struct lane* lane, int slot) {
    struct memory* memory = lane->memory;
    struct content* content = &memory->letter.slots[slot];
    enum ibv_wr_opcode opcode = IBV_WR_RDMA_READ;
    char* local = memory->slots[slot];
    if (one_in(lane, 5)) {
        opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        local = (char*)&memory->counters[slot];
    } else if (content->size == 0 || one_in(lane, 2)) {
        opcode = IBV_WR_RDMA_WRITE;
        content->seed = next_random(&lane->random);
        content->size = random_size(&lane->random, slot_size);
        fill(local, content->size, content->seed);
    } else {
        memset(local, 0, content->size);
    }
    const size_t size = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : content->size;
    const struct grant remote = {lane->theirs.address + (local - (char*)memory), lane->theirs.key};
    post(lane->id->qp, opcode, slot, part(lane, local, size), remote);
    lane->bytes += size;
}

static void check(struct lane* lane, struct ibv_wc completion) {
    const uint64_t slot = completion.wr_id;
    const struct memory* memory = lane->memory;
    if (completion.opcode == IBV_WC_FETCH_ADD) REQUIRE(memory->counters[slot] == lane->counted[slot]++);
    if (completion.opcode != IBV_WC_RDMA_READ) return;
    REQUIRE(holds(memory->slots[slot], memory->letter.slots[slot].size, memory->letter.slots[slot].seed));
}

static void send_letter(struct lane* lane) {
    struct letter* letter = &lane->memory->letter;
    letter->text.seed = next_random(&lane->random);
    letter->text.size = random_size(&lane->random, most_text);
    fill(letter->bytes, letter->text.size, letter->text.seed);
    const struct ibv_sge whole = part(lane, letter, offsetof(struct letter, bytes) + letter->text.size);
    post(lane->id->qp, IBV_WR_SEND, 0, whole, lane->theirs);
    lane->bytes += whole.length;
}

static void run_batch(struct lane* lane) {
    struct ibv_sge answer = part(lane, &lane->memory->answer, sizeof(struct grant));
    struct ibv_recv_wr receive = {.sg_list = &answer, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    REQUIRE(ibv_post_recv(lane->id->qp, &receive, &refused) == 0);
    int posted = 0;
    for (int slot = 0; slot < slots; ++slot) {
        if (one_in(lane, 2)) continue;
        post_on_slot(lane, slot);
        ++posted;
    }
    maybe_resize(lane);
    for (int i = 0; i < posted; ++i) check(lane, next_completion(lane));
    // The letter goes last, because the server may withdraw its key when it comes.
    send_letter(lane);
    next_completion(lane);
    next_completion(lane);
    lane->requests += posted + 1;
    lane->theirs.key = lane->memory->answer.key;
}

static void* drive(void* argument) {
    struct lane* lane = argument;
    do {
        run_batch(lane);
        if (one_in(lane, 8)) register_memory(lane);
        if (pause_us != 0 && one_in(lane, 8)) usleep(next_random(&lane->random) % (16 * pause_us));
    } while (now() < deadline);
    lane->memory->letter.is_last = true;
    send_letter(lane);
    next_completion(lane);
    return NULL;
}

static void prepare(struct lane* lane) {
    REQUIRE((lane->memory = calloc(1, sizeof *lane->memory)) != NULL);
    register_memory(lane);
    lane->memory->answer.address = (uintptr_t)lane->memory;
    lane->memory->answer.key = lane->region->rkey;
    struct ibv_comp_channel* channel = ibv_create_comp_channel(pd->context);
    REQUIRE(channel != NULL && (lane->cq = ibv_create_cq(pd->context, 2 * slots, NULL, channel, 0)) != NULL);
    struct ibv_qp_init_attr shape = {.send_cq = lane->cq,
                                     .recv_cq = lane->cq,
                                     .srq = srq,
                                     .cap = {2 * slots, 1, 1, 1, sizeof(struct grant)},
                                     .qp_type = IBV_QPT_RC};
    REQUIRE(rdma_create_qp(lane->id, pd, &shape) == 0);
}

static struct rdma_cm_id* start_listening(struct sockaddr_in* address) {
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = receives, .max_sge = 1}};
    REQUIRE((srq = ibv_create_srq(pd, &shape)) != NULL);
    REQUIRE((letters_region = ibv_reg_mr(pd, letters, sizeof letters, IBV_ACCESS_LOCAL_WRITE)) != NULL);
    for (int i = 0; i < receives; ++i) post_letter(i);
    struct rdma_cm_id* listener = NULL;
    REQUIRE(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP) == 0);
    REQUIRE(rdma_bind_addr(listener, (struct sockaddr*)address) == 0 && rdma_listen(listener, threads) == 0);
    puts("listening");
    fflush(stdout);
    return listener;
}

static void join(struct lane* lane, struct rdma_cm_id* listener, struct sockaddr_in* address) {
    if (listener != NULL) {
        REQUIRE(rdma_get_request(listener, &lane->id) == 0);
    } else {
        REQUIRE(rdma_create_id(NULL, &lane->id, NULL, RDMA_PS_TCP) == 0);
        REQUIRE(rdma_resolve_addr(lane->id, NULL, (struct sockaddr*)address, 1000) == 0);
        REQUIRE(rdma_resolve_route(lane->id, 1000) == 0);
    }
    prepare(lane);
    struct rdma_conn_param parameters = parameters_with(&lane->memory->answer);
    REQUIRE((listener != NULL ? rdma_accept : rdma_connect)(lane->id, &parameters) == 0);
    if (listener == NULL)
        memcpy(&lane->theirs, lane->id->event->param.conn.private_data, sizeof lane->theirs);
}

int main(int count, char** words) {
    REQUIRE(count == 6);
    const bool is_server = strcmp(words[1], "server") == 0;
    struct sockaddr_in address = parse_address(words[2], words[3]);
    pause_us = atoi(words[5]);
    REQUIRE((pd = ibv_alloc_pd(open_device())) != NULL);
    struct rdma_cm_id* listener = is_server ? start_listening(&address) : NULL;

    static struct lane lanes[threads];
    for (int i = 0; i < threads; ++i) {
        lanes[i].random = 2 * i + is_server;
        join(&lanes[i], listener, &address);
    }
    deadline = now() + atof(words[4]);
    for (struct lane* lane = lanes; lane != lanes + threads; ++lane) {
        REQUIRE(pthread_create(&lane->thread, NULL, is_server ? serve : drive, lane) == 0);
    }
    struct lane total = {0};
    for (struct lane* lane = lanes; lane != lanes + threads; ++lane) {
        REQUIRE(pthread_join(lane->thread, NULL) == 0);
        total.requests += lane->requests;
        total.bytes += lane->bytes;
        total.resizes += lane->resizes;
        total.registrations += lane->registrations;
    }
    printf("{\"requests\": %lu, \"bytes\": %lu, \"resizes\": %lu, \"registrations\": %lu}\n", total.requests,
           total.bytes, total.resizes, total.registrations);
    fflush(stdout);
    // Neither side leaves while the other may still need an acknowledgement.
    while (getchar() != EOF) continue;
    return 0;
}
