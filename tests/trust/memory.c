// Scenarios of keys, of memory that goes away, and of what may not grow.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "pair.h"

static bool has(const char* word) { return strstr(variant, word) != NULL; }

static void keys_after_fork(void) {
    uint32_t* keys = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 3; ++i) {
        const pid_t child = i < 2 ? fork() : -1;
        if (child <= 0) keys[i] = ibv_reg_mr(pd, keys, 4096, all_access)->rkey;
        if (child == 0) _exit(0);
        if (child > 0) REQUIRE(waitpid(child, NULL, 0) == child && keys[i] != 0);
    }
    REQUIRE(keys[0] != keys[1] && keys[0] != keys[2] && keys[1] != keys[2]);
}

static void post_local(const struct end* end, struct ibv_send_wr request) {
    struct ibv_send_wr* refused = NULL;
    request.send_flags = IBV_SEND_SIGNALED;
    REQUIRE(ibv_post_send(end->id->qp, &request, &refused) == 0);
    REQUIRE(next_completion(end).status == IBV_WC_SUCCESS);
}

// Once the invalidation has completed, any access would raise SIGSEGV.
static void invalidate_in_mid_transfer(void) {
    const struct pair pair = connect_pair();
    const size_t size = (size_t)1 << 30;
    char* memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char* source =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct ibv_mr* region = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    REQUIRE(region != NULL && window != NULL);
    const struct grant grant = {(uintptr_t)memory, ibv_inc_rkey(window->rkey)};
    post_local(&pair.server,
               (struct ibv_send_wr){
                   .opcode = IBV_WR_BIND_MW,
                   .bind_mw = {window, grant.key, {region, grant.address, size, IBV_ACCESS_REMOTE_WRITE}}});
    source[0] = 1;
    post(pair.client.id->qp, IBV_WR_RDMA_WRITE, 0, whole(ibv_reg_mr(pd, source, size, 0)), grant);
    while (*(volatile char*)memory == 0) usleep(100);
    post_local(&pair.server, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = grant.key});
    REQUIRE(mprotect(memory, size, PROT_NONE) == 0);
    REQUIRE(next_completion(&pair.client).status != IBV_WC_SUCCESS);
}

// Another process truncates the file, which the shim cannot see. The variant says what then reaches for it.
static void lost_memory(void) {
    const struct pair pair = connect_pair();
    const struct pair bystander = connect_pair();
    const int file = memfd_create("region", 0);
    REQUIRE(ftruncate(file, buffer_size) == 0);
    char* memory = mmap(NULL, buffer_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    struct ibv_mr* region = ibv_reg_mr(pd, memory, buffer_size, all_access);
    REQUIRE(region != NULL);
    const struct grant hole = {(uintptr_t)memory + 4096, region->rkey};
    const pid_t child = fork();
    if (child == 0) _exit(ftruncate(file, 0));
    REQUIRE(waitpid(child, NULL, 0) == child);

    struct ibv_qp* qp = pair.client.id->qp;
    struct ibv_sge word = whole(pair.client.region);
    word.length = 8;
    if (has("write")) post(qp, IBV_WR_RDMA_WRITE, 0, word, hole);
    if (has("read")) post(qp, IBV_WR_RDMA_READ, 0, word, hole);
    if (has("atomic")) post(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, word, hole);
    if (has("source")) post(qp, IBV_WR_RDMA_WRITE, 0, whole(region), grant_of(pair.server.region));
    post(qp, IBV_WR_RDMA_READ, 1, word, grant_of(pair.server.region));
    next_completion(&pair.client);
    REQUIRE(next_completion(&pair.client).status != IBV_WC_SUCCESS);
    transfer(&bystander);
}

static void** hoard(void** held) {
    for (size_t size = 1 << 20; size >= sizeof(void*); size -= size > 1024 ? size / 2 : 8) {
        for (void** more; (more = malloc(size)) != NULL; held = more) *more = held;
    }
    return held;
}

static void run_out(void) {
    struct pair pairs[] = {connect_pair(), connect_pair()};
    long pages = 0;
    FILE* file = fopen("/proc/self/statm", "r");
    REQUIRE(file != NULL && fscanf(file, "%ld", &pages) == 1);
    struct rlimit limit = {(rlim_t)pages * sysconf(_SC_PAGESIZE), RLIM_INFINITY};
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    void** held = hoard(NULL);

    // What exists goes on working, and can be taken down.
    REQUIRE(ibv_create_cq(pd->context, 100000, NULL, NULL, 0) == NULL && errno == ENOMEM);
    transfer(&pairs[0]);
    held = hoard(held);
    REQUIRE(ibv_reg_mr(pd, &pages, sizeof pages, 0) == NULL && errno == ENOMEM);
    struct pair refused;
    REQUIRE(!try_to_connect(&refused) && errno == ENOMEM);
    destroy_pair(&pairs[1]);

    limit.rlim_cur = RLIM_INFINITY;
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0 && held != NULL);
    transfer(&pairs[0]);
    pairs[1] = connect_pair();
    transfer(&pairs[1]);
}

static void flood_the_log(void) {
    for (int i = 0; i < 1000; ++i) REQUIRE(ibv_create_cq(pd->context, 0, NULL, NULL, 0) == NULL);
    REQUIRE(ibv_create_cq(pd->context, 1, NULL, NULL, 7) == NULL);
}

// Standard error is a full pipe at first. What arrives there once it has been emptied is printed.
static void log_to_full_pipe(void) {
    int ends[2];
    static char text[1 << 16];
    const int before = dup(STDERR_FILENO);
    REQUIRE(pipe2(ends, O_NONBLOCK) == 0 && dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
    while (write(ends[1], text, sizeof text) > 0) continue;
    REQUIRE(fcntl(ends[1], F_SETFL, 0) == 0);
    for (int i = 0; i < 3; ++i) ibv_create_cq(pd->context, 0, NULL, NULL, 0);
    while (read(ends[0], text, sizeof text) > 0) continue;
    ibv_create_cq(pd->context, 1, NULL, NULL, 7);
    REQUIRE(dup2(before, STDERR_FILENO) == STDERR_FILENO && read(ends[0], text, sizeof text - 1) > 0);
    puts(text);
}

// The listener reads no event, so requests pile up.
static void give_no_answer(void) {
    puts("listening");
    fflush(stdout);
    getchar();
}

const struct scenario memory_scenarios[] = {
    {"no_answer", give_no_answer},
    {"keys_after_fork", keys_after_fork},
    {"invalidate_in_mid_transfer", invalidate_in_mid_transfer},
    {"lost_memory", lost_memory},
    {"no_memory", run_out},
    {"log_to_full_pipe", log_to_full_pipe},
    {"flood_the_log", flood_the_log},
    {0},
};
