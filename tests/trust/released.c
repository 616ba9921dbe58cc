// Scenarios of registered mappings that the program releases, moves, replaces or protects.
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/weftdv.h>
#include <malloc.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "released.h"

char* map(void* at, size_t size, int flags, int file) {
    char* memory = mmap(at, size, read_write, flags | (at != NULL ? MAP_FIXED : 0), file, 0);
    REQUIRE(memory != MAP_FAILED);
    return memory;
}

struct ibv_mr* register_at(void* memory, size_t size) {
    struct ibv_mr* region = ibv_reg_mr(pd, memory, size, all_access | IBV_ACCESS_MW_BIND);
    REQUIRE(region != NULL);
    return region;
}

// A failure ends a connection, so the next access gets a new one.
static struct pair link_in_use;
uint64_t last_read;

const struct pair* connection(void) {
    if (link_in_use.client.id == NULL) link_in_use = connect_pair();
    return &link_in_use;
}

// An iWARP Write completes before it is placed, so a Read follows.
static bool succeeds(enum ibv_wr_opcode opcode, struct ibv_sge local, struct grant remote) {
    const struct pair* pair = connection();
    struct ibv_sge spare = whole(pair->client.region);
    spare.addr += 8;
    spare.length = 8;
    post(pair->client.id->qp, opcode, 0, local, remote);
    post(pair->client.id->qp, IBV_WR_RDMA_READ, 1, spare, grant_of(pair->server.region));
    const bool first = next_completion(&pair->client).status == IBV_WC_SUCCESS;
    const bool both = next_completion(&pair->client).status == IBV_WC_SUCCESS && first;
    memcpy(&last_read, pair->client.region->addr, sizeof last_read);
    if (both) return true;
    destroy_pair(&link_in_use);
    link_in_use = (struct pair){0};
    return false;
}

static bool peer_can(enum ibv_wr_opcode opcode, uintptr_t address, uint32_t key) {
    struct ibv_sge word = whole(connection()->client.region);
    word.length = 8;
    return succeeds(opcode, word, (struct grant){address, key});
}

bool peer_reads(const struct ibv_mr* region, size_t offset) {
    return peer_can(IBV_WR_RDMA_READ, (uintptr_t)region->addr + offset, region->rkey);
}

bool peer_writes(const struct ibv_mr* region, size_t offset) {
    return peer_can(IBV_WR_RDMA_WRITE, (uintptr_t)region->addr + offset, region->rkey);
}

static bool serves_locally(enum ibv_wr_opcode opcode, const struct ibv_mr* region, size_t offset) {
    const struct ibv_sge sge = {(uintptr_t)region->addr + offset, 600, region->lkey};
    return succeeds(opcode, sge, grant_of(connection()->server.region));
}

static void run_locally(struct ibv_send_wr* request) {
    struct ibv_send_wr* refused = NULL;
    request->send_flags = IBV_SEND_SIGNALED;
    REQUIRE(ibv_post_send(connection()->client.id->qp, request, &refused) == 0);
    REQUIRE(next_completion(&connection()->client).status == IBV_WC_SUCCESS);
}

static struct ibv_mr* register_fast(char* memory, size_t size) {
    struct ibv_mr* region = weftdv_alloc_mr(pd, 8);
    REQUIRE(region != NULL);
    struct weftdv_fastreg request;
    weftdv_fastreg_init_va(&request, region, ibv_inc_rkey(region->rkey), all_access, memory, size);
    run_locally(&request.wr);
    return region;
}

static struct ibv_mw* bind_window(struct ibv_mr* region) {
    struct ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind request = {
        .send_flags = IBV_SEND_SIGNALED,
        .bind_info = {region, (uintptr_t)region->addr, region->length, IBV_ACCESS_REMOTE_READ}};
    REQUIRE(window != NULL && ibv_bind_mw(connection()->client.id->qp, window, &request) == 0);
    REQUIRE(next_completion(&connection()->client).status == IBV_WC_SUCCESS);
    return window;
}

// With the variant "ucx", UCX's hooks overwrite libc's functions. Its headers are not needed for one call.
atomic_int unmaps_that_ucx_saw;

static void count_unmap(int event, void* details, void* argument) {
    (void)event, (void)details, (void)argument;
    ++unmaps_that_ucx_saw;
}

bool hook_ucx_if_asked(void) {
    if (strcmp(variant, "ucx") != 0) return false;
    enum { vm_unmapped = 1 << 17 };
    REQUIRE(dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL) != NULL);
    int (*set_handler)(int, int, void (*)(int, void*, void*), void*) =
        dlsym(RTLD_DEFAULT, "ucm_set_event_handler");
    REQUIRE(set_handler != NULL && (char)set_handler(vm_unmapped, 0, count_unmap, NULL) == 0);
    return true;
}

// --- Mappings ---

static int file = -1;
static char path[64];

static char* private_memory(void) { return map(NULL, span, anonymous, -1); }

static char* map_file(int flags) {
    if (file >= 0) close(file);
    REQUIRE((file = memfd_create("region", MFD_ALLOW_SEALING)) >= 0 && ftruncate(file, span) == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return map(NULL, span, flags, file);
}

static char* shared_file(void) { return map_file(MAP_SHARED); }
static char* private_file(void) { return map_file(MAP_PRIVATE); }

static char* attach(void* at, size_t size) {
    const int segment = shmget(IPC_PRIVATE, size, 0600);
    char* memory = shmat(segment, at, at != NULL ? SHM_REMAP : 0);
    REQUIRE(shmctl(segment, IPC_RMID, NULL) == 0 && memory != MAP_FAILED);
    return memory;
}

static char* shared_segment(void) { return attach(NULL, span); }

// UCX 1.13's hook on mremap loses the fifth argument, with or without weft.
static bool move_page(char* from, char* to) {
    const long flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    if (strcmp(variant, "ucx") != 0) return mremap(from, page, page, flags, to) == to;
    return syscall(SYS_mremap, from, (size_t)page, (size_t)page, flags, to) == (long)to;
}

// Each way takes the last page of five, and some take more. It returns whether its call succeeded.
#define WAY(name, call)                   \
    static bool name(char* first) {       \
        char* last = first + span - page; \
        (void)last;                       \
        return call;                      \
    }
WAY(unmap, munmap(last, 1) == 0)
WAY(unmap_and_map, munmap(last, page) == 0 && map(last, page, anonymous, -1))
WAY(unmap_by_number, syscall(SYS_munmap, last, (size_t)page) == 0)
WAY(map_over, map(last, page, anonymous, -1))
WAY(shrink, mremap(first, span, span - page, 0) == first)
WAY(move_away, move_page(last, private_memory()))
WAY(move_over, move_page(private_memory(), last))
WAY(grow_elsewhere, mremap(first, span, (size_t)1 << 32, MREMAP_MAYMOVE) != first)
WAY(protect, mprotect(last, page, PROT_NONE) == 0)
WAY(protect_with_key, pkey_mprotect(last, page, PROT_NONE, -1) == 0)
WAY(discard, madvise(last, page, MADV_DONTNEED) == 0)
WAY(remove_backing, madvise(last, page, MADV_REMOVE) == 0)
WAY(attach_over, attach(last, page))
WAY(detach, shmdt(first) == 0)
WAY(cut, ftruncate(file, span - page - 100) == 0)
WAY(cut_and_extend, truncate(path, page) == 0 && truncate(path, span) == 0)
WAY(punch, fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, span - page, page) == 0)
WAY(open_anew, close(open(path, O_RDWR | O_TRUNC)) == 0)
WAY(create_anew, close(creat(path, 0600)) == 0)
WAY(write_anew, fclose(fopen(path, "w")) == 0)

static const struct way {
    char* (*make)(void);
    bool (*take)(char* first);
    bool spares_first_page;
} ways[] = {
    {private_memory, unmap, true},        {private_memory, unmap_and_map, true},
    {shared_file, unmap_by_number, true}, {private_memory, map_over, true},
    {private_memory, shrink, true},       {private_memory, move_away, true},
    {private_memory, move_over, true},    {private_memory, grow_elsewhere, false},
    {private_memory, protect, true},      {shared_file, protect_with_key, true},
    {private_memory, discard, true},      {private_file, discard, true},
    {shared_file, remove_backing, true},  {private_memory, attach_over, true},
    {shared_segment, detach, false},      {shared_file, cut, true},
    {private_file, cut_and_extend, true}, {shared_file, punch, true},
    {shared_file, open_anew, false},      {shared_file, create_anew, false},
    {shared_file, write_anew, false},
};

static void every_way(void) {
    const bool has_ucx = hook_ucx_if_asked();
    for (size_t i = 0; i < sizeof ways / sizeof *ways; ++i) {
        printf("way %zu\n", i);
        fflush(stdout);
        char* memory = ways[i].make();
        struct ibv_mr* region = register_at(memory + 8, span - 8);
        const size_t last = span - page - 8;
        REQUIRE(peer_writes(region, last));
        unmaps_that_ucx_saw = 0;
        REQUIRE(ways[i].take(memory));
        if (has_ucx && ways[i].take == unmap) REQUIRE(unmaps_that_ucx_saw > 0);
        REQUIRE(peer_reads(region, 0) == ways[i].spares_first_page);
        REQUIRE(!peer_writes(region, last) && !peer_reads(region, last));
        REQUIRE(ibv_dereg_mr(region) == 0);
    }
}

static void every_access(void) {
    const struct pair bystander = connect_pair();
    char* memory = private_memory();
    struct ibv_mr* region = register_at(memory, span);
    const uint32_t keys[] = {region->rkey, bind_window(region)->rkey, register_fast(memory, span)->rkey};
    printf("%#x %#x %#x\n", keys[0], keys[1], keys[2]);
    const uintptr_t hole = (uintptr_t)memory + page;
    fill(map(memory + page, page, anonymous, -1), page, 1);

    for (size_t i = 0; i < 3; ++i) {
        REQUIRE(peer_can(IBV_WR_RDMA_READ, hole - 8, keys[i]) &&
                peer_can(IBV_WR_RDMA_READ, hole + page, keys[i]));
        REQUIRE(!peer_can(IBV_WR_RDMA_READ, hole - 4, keys[i]));
    }
    REQUIRE(!peer_can(IBV_WR_RDMA_WRITE, hole, keys[2]) &&
            !peer_can(IBV_WR_ATOMIC_FETCH_AND_ADD, hole, keys[0]));
    REQUIRE(serves_locally(IBV_WR_RDMA_WRITE, region, 0) && serves_locally(IBV_WR_RDMA_READ, region, 0));
    REQUIRE(!serves_locally(IBV_WR_RDMA_WRITE, region, page) &&
            !serves_locally(IBV_WR_RDMA_READ, region, page));
    REQUIRE(holds(memory + page, page, 1));
    transfer(&bystander);

    // The new page can be registered, and only a new translation gives it to an old key.
    struct ibv_mr* newer = register_at(memory, span);
    REQUIRE(peer_writes(newer, page) && !peer_writes(region, page));
    map(memory + page, page, anonymous, -1);
    REQUIRE(ibv_rereg_mr(newer, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, all_access) == 0);
    REQUIRE(!peer_writes(newer, page));
    REQUIRE(ibv_rereg_mr(newer, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, span, 0) == 0);
    REQUIRE(peer_writes(newer, page));
}

static void harmless_calls(void) {
    char* memory = shared_file();
    struct ibv_mr* region = register_at(memory, span);
    REQUIRE(munmap(memory + 1, page) != 0 && errno == EINVAL);
    REQUIRE(mmap(memory, page, read_write, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED && errno == EBADF);
    REQUIRE(mmap(memory, page, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
    REQUIRE(mremap(memory, page, span, 0) == MAP_FAILED && shmdt(memory) != 0);
    REQUIRE(madvise(memory, span, MADV_DONTNEED) == 0 && ftruncate(file, 2 * span) == 0);
    REQUIRE(ftruncate(file, span - 1) == 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    REQUIRE(ftruncate(file, 0) != 0 && errno == EPERM);
    REQUIRE(mprotect(memory, span, PROT_NONE) == 0 && mprotect(memory, span, read_write) == 0);
    const pid_t child = fork();
    if (child == 0) _exit(munmap(memory, span));
    REQUIRE(waitpid(child, NULL, 0) == child);
    REQUIRE(peer_writes(region, 0) && peer_writes(region, span - 8));

    // This mapping grows where it is.
    char* growing = private_memory();
    struct ibv_mr* first_page = register_at(growing, page);
    REQUIRE(munmap(growing + page, span - page) == 0 &&
            mremap(growing, page, span, MREMAP_MAYMOVE) == growing);
    REQUIRE(peer_writes(first_page, 0));

    REQUIRE(mprotect(memory, page, PROT_READ) == 0 && peer_reads(region, 0) && !peer_writes(region, 0));
    REQUIRE(mprotect(memory, page, read_write) == 0 && peer_writes(region, 0));
}

static void hole_in_a_tebibyte(void) {
    const size_t size = (size_t)1 << 40;
    const size_t hole = size / 3 / page * page;
    char* memory = map(NULL, size, anonymous, -1);
    struct ibv_mr* region = register_at(memory, size);
    map(memory + hole, page, anonymous, -1);
    REQUIRE(peer_writes(region, hole - 8) && peer_writes(region, hole + page) && !peer_writes(region, hole));
}

static void lower_the_break(void) {
    hook_ucx_if_asked();
    connection();
    for (int by_step = 0; by_step < 2; ++by_step) {
        // Registering may use malloc, which must not move the break meanwhile.
        free(malloc(60000));
        char* memory = sbrk(span);
        struct ibv_mr* region = register_at(memory, span);
        REQUIRE(sbrk(0) == memory + span);
        REQUIRE(by_step ? sbrk(-2 * page) != MAP_FAILED : brk(memory + span - 2 * page) == 0);
        REQUIRE(sbrk(2 * page) != MAP_FAILED && peer_writes(region, 0) && !peer_writes(region, span - 8));
    }
}

// --- Races ---

static char* volatile doomed;

static void unmap_doomed(int signal_number) {
    (void)signal_number;
    REQUIRE(munmap(doomed, buffer_size) == 0);
}

// The engine's thread is in the middle of a copy when the pages go.
static void in_mid_transfer(void) {
    for (int round = 0; round < 24; ++round) {
        struct pair pair = connect_pair();
        char* memory = doomed = map(NULL, buffer_size, anonymous, -1);
        struct ibv_mr* region = register_at(memory, buffer_size);
        memset(pair.client.region->addr, 1, buffer_size);
        enum { depth = 16 };
        for (int i = 0; i < depth; ++i) {
            post(pair.client.id->qp, i % 3 == 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0,
                 whole(pair.client.region), grant_of(region));
        }
        while (((volatile char*)memory)[round * 40000] == 0) sched_yield();
        if (round % 3 == 0) REQUIRE(signal(SIGUSR1, unmap_doomed) != SIG_ERR && raise(SIGUSR1) == 0);
        if (round % 3 == 1) REQUIRE(mprotect(memory, buffer_size, PROT_NONE) == 0);
        if (round % 3 == 2) map(memory, buffer_size, anonymous, -1);
        for (int i = 0; i < depth; ++i) next_completion(&pair.client);
        if (round % 3 == 2) REQUIRE(memchr(memory, 1, buffer_size) == NULL);
        destroy_pair(&pair);
        REQUIRE(ibv_dereg_mr(region) == 0);
    }
}

// --- Registration ---

static bool is_refused(char* memory, size_t size) {
    return ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE) == NULL && errno == EFAULT;
}

static void past_file_end(void) {
    for (size_t size = 2 * page; size < 100 << 20; size *= 100) {
        const int short_file = memfd_create("short", 0);
        REQUIRE(ftruncate(short_file, size - page - 1) == 0);
        // Sound memory follows, so the fault is not at the range's end.
        char* memory = map(NULL, size + page, anonymous, -1);
        map(memory, size, size < buffer_size ? MAP_PRIVATE : MAP_SHARED, short_file);
        REQUIRE(is_refused(memory, size - page + 1) && is_refused(memory, size + page));
        REQUIRE(peer_writes(register_at(memory, size - page), size - page - 8));

        struct ibv_mr* fast = weftdv_alloc_mr(pd, 2);
        struct weftdv_fastreg request;
        struct ibv_send_wr* refused = NULL;
        weftdv_fastreg_init_va(&request, fast, fast->rkey, all_access, memory + size - 2 * page, 2 * page);
        REQUIRE(ibv_post_send(connection()->client.id->qp, &request.wr, &refused) == EFAULT);
    }
}

static void register_many_fast(void) {
    char* memory = private_memory();
    register_fast(memory, span);
    REQUIRE(access("the loop begins", F_OK) != 0);
    for (int i = 0; i < 20; ++i) register_fast(memory, span);
}

static void check_registration(void) {
    const size_t size = 8 << 20;
    char* memory = map(NULL, size, anonymous, -1);
    register_at(memory, page);
    register_at(memory, size);
    REQUIRE(mprotect(memory + size / 2, page, PROT_READ) == 0 && is_refused(memory, size));
    REQUIRE(munmap(memory + page, page) == 0 && is_refused(memory, size / 4));
}

// A child that is forked afterwards cannot open /proc at all.
static void after_chroot(void) {
    REQUIRE(chroot(".") == 0 && access("/proc", F_OK) != 0);
    check_registration();
    register_at(map(NULL, (size_t)1 << 40, anonymous, -1), (size_t)1 << 40);
    const pid_t child = fork();
    if (child == 0) {
        check_registration();
        _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

const struct scenario release_scenarios[] = {
    {"every_way", every_way},
    {"every_access", every_access},
    {"harmless_calls", harmless_calls},
    {"hole_in_a_tebibyte", hole_in_a_tebibyte},
    {"lower_the_break", lower_the_break},
    {"in_mid_transfer", in_mid_transfer},
    {"past_file_end", past_file_end},
    {"register_many_fast", register_many_fast},
    {"after_chroot", after_chroot},
    {0},
};
