/* Threads on different workers, and posts that are held. Usage: workers CASE */
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "examples/loopback.h"

enum { rounds = 2000, size = 65536 };

static struct ibv_pd* pd;
static struct ibv_mr* region;

static void exchange(struct connection pair) {
    struct ibv_recv_wr* refused = NULL;
    CHECK(ibv_post_recv(pair.server, &(struct ibv_recv_wr){0}, &refused) == 0);
    CHECK(run_request(pair.client, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}) == IBV_WC_SUCCESS);
    CHECK(wait_for_completion(pair.server->recv_cq).status == IBV_WC_SUCCESS);
}

/* A thread is stopped inside ibv_post_send, by a fault on its inline data, while another exchanges. */
static sem_t stopped, released;
static char* forbidden;

static void on_fault(int number) {
    sem_post(&stopped);
    while (sem_wait(&released) != 0) continue;
    CHECK(number == SIGSEGV && mprotect(forbidden, size, PROT_READ) == 0);
}

static void* post_from_forbidden_page(void* qp) {
    struct ibv_sge piece = {(uintptr_t)forbidden, 8, 0};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_INLINE,
                                  .wr.rdma = {(uintptr_t)region->addr, region->rkey}};
    CHECK(run_request(qp, &request) == IBV_WC_SUCCESS);
    return NULL;
}

static void independent(void) {
    const struct connection stuck = connect_to_self(pd, NULL), other = connect_to_self(pd, NULL);
    forbidden = map_memory(size);
    CHECK(mprotect(forbidden, size, PROT_NONE) == 0 && signal(SIGSEGV, on_fault) != SIG_ERR);
    CHECK(sem_init(&stopped, 0, 0) == 0 && sem_init(&released, 0, 0) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, post_from_forbidden_page, stuck.client) == 0);
    CHECK(sem_wait(&stopped) == 0);
    for (int i = 0; i < rounds; ++i) exchange(other);
    CHECK(sem_post(&released) == 0 && pthread_join(thread, NULL) == 0);
}

/* A signal handler ends the process from inside a post, with other workers about. */
static void leave(int number) { exit(number == SIGSEGV ? 0 : 1); }

static void exiting(void) {
    const struct connection pair = connect_to_self(pd, NULL);
    exchange(connect_to_self(pd, NULL));
    forbidden = map_memory(size);
    CHECK(mprotect(forbidden, size, PROT_NONE) == 0 && signal(SIGSEGV, leave) != SIG_ERR);
    alarm(4); /* One wait for its own lock would take longer. */
    post_from_forbidden_page(pair.server);
    CHECK(false);
}

/* Each thread binds a window to the same region again and again, and reads through it. */
static atomic_int rounds_done;

static void* bind_and_read(void* argument) {
    const struct connection pair = *(struct connection*)argument;
    struct ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                               .bind_info = {region, (uintptr_t)region->addr, 8, IBV_ACCESS_REMOTE_READ}};
    char sink[8];
    struct ibv_mr* own = ibv_reg_mr(pd, sink, sizeof sink, ALL_RIGHTS);
    CHECK(window != NULL && own != NULL);
    for (int i = 0; i < rounds; ++i, ++rounds_done) {
        exchange(pair);
        CHECK(ibv_bind_mw(pair.server, window, &bind) == 0);
        CHECK(wait_for_completion(pair.server->send_cq).status == IBV_WC_SUCCESS);
        struct ibv_sge piece = {(uintptr_t)sink, sizeof sink, own->lkey};
        struct ibv_send_wr read = {.sg_list = &piece,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_RDMA_READ,
                                   .wr.rdma = {(uintptr_t)region->addr, window->rkey}};
        CHECK(run_request(pair.client, &read) == IBV_WC_SUCCESS && memcmp(sink, "a window", 8) == 0);
    }
    CHECK(ibv_dealloc_mw(window) == 0 && ibv_dereg_mr(own) == 0);
    return NULL;
}

/* Meanwhile new QPs join the threads' CQs, which merges their workers. */
static void merging(void) {
    enum { threads = 3 };
    struct connection pairs[threads];
    pthread_t ids[threads];
    memcpy(region->addr, "a window", 8);
    for (int i = 0; i < threads; ++i) {
        pairs[i] = connect_to_self(pd, NULL);
        CHECK(pthread_create(&ids[i], NULL, bind_and_read, &pairs[i]) == 0);
    }
    for (int i = 0; i < threads; ++i) {
        while (rounds_done < (i + 2) * rounds / 2) sched_yield();
        struct ibv_qp_init_attr shape = {.send_cq = pairs[i].client->send_cq,
                                         .recv_cq = pairs[(i + 1) % threads].server->recv_cq,
                                         .cap = {1, 1, 1, 1, 0},
                                         .qp_type = IBV_QPT_RC};
        CHECK(ibv_create_qp(pd, &shape) != NULL);
    }
    for (int i = 0; i < threads; ++i) CHECK(pthread_join(ids[i], NULL) == 0);
    CHECK(ibv_dereg_mr(region) == 0);
}

/* The program posts and then calls nothing, with and without the lease that polling has earned it. */
static void held(void) {
    const struct connection pair = connect_to_self(pd, NULL);
    _Atomic uint64_t* word = region->addr;
    for (uint64_t round = 1; round <= 64; ++round) {
        for (int i = 0; i < (round > 32 ? 200 : 0); ++i) exchange(pair);
        for (uint64_t left = round % 16 + 1; left-- > 0;) {
            struct ibv_sge piece = {(uintptr_t)&round, sizeof round, 0};
            struct ibv_send_wr* refused = NULL;
            struct ibv_send_wr request = {.sg_list = &piece,
                                          .num_sge = 1,
                                          .opcode = IBV_WR_RDMA_WRITE,
                                          .send_flags = IBV_SEND_INLINE | (left == 0 ? IBV_SEND_SIGNALED : 0),
                                          .wr.rdma = {(uintptr_t)(word + left), region->rkey}};
            CHECK(ibv_post_send(pair.client, &request, &refused) == 0);
        }
        while (*word != round) sched_yield();
        CHECK(wait_for_completion(pair.client->send_cq).status == IBV_WC_SUCCESS);
    }
}

/* weft's threads inherit neither the program's core nor its scheduling policy. */
static void pinned(void) {
    cpu_set_t all, one, found;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_getaffinity(0, sizeof all, &all) == 0 && sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);
    exchange(connect_to_self(pd, NULL));
    DIR* threads = opendir("/proc/self/task");
    int others = 0;
    for (const struct dirent* entry; (entry = readdir(threads)) != NULL;) {
        const pid_t thread = atoi(entry->d_name);
        if (thread == 0 || thread == getpid()) continue;
        CHECK(sched_getaffinity(thread, sizeof found, &found) == 0 && CPU_COUNT(&found) >= CPU_COUNT(&all));
        CHECK(sched_getscheduler(thread) == SCHED_OTHER);
        ++others;
    }
    CHECK(others > 0 && closedir(threads) == 0);
}

int main(int argc, char** argv) {
    const struct {
        const char* name;
        void (*run)(void);
    } cases[] = {{"independent", independent},
                 {"exiting", exiting},
                 {"merging", merging},
                 {"held", held},
                 {"pinned", pinned}};
    pd = open_device();
    CHECK((region = ibv_reg_mr(pd, map_memory(size), size, ALL_RIGHTS | IBV_ACCESS_MW_BIND)) != NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
        if (argc == 2 && strcmp(argv[1], cases[i].name) == 0) return cases[i].run(), 0;
    }
    return 2;
}
