// Scenarios of registered memory that an allocator, or glibc itself, gives back to the kernel.
#include <dlfcn.h>
#include <malloc.h>

#include "released.h"

// --- Allocators ---

static void release_cached_memory(void) {
    void (*for_tcmalloc)(void) = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    if (for_tcmalloc != NULL) for_tcmalloc();
}

static void large_blocks(void) {
    const bool has_ucx = hook_ucx_if_asked();
    const size_t size = 40 << 20;
    char* blocks[] = {malloc(size), aligned_alloc(1 << 16, size), malloc(size)};
    for (size_t i = 0; i < 3; ++i) {
        struct ibv_mr* region = register_at(blocks[i], size);
        REQUIRE(peer_writes(region, size - 8));
        unmaps_that_ucx_saw = 0;
        free(i < 2 ? blocks[i] : realloc(blocks[i], 2 * size));
        release_cached_memory();
        REQUIRE(!has_ucx || unmaps_that_ucx_saw > 0);
        char* volatile successor = malloc(size);
        REQUIRE(!peer_writes(region, size / 2) && !peer_reads(region, 0) && !peer_reads(region, size - 8));
        REQUIRE(ibv_dereg_mr(region) == 0);
        free(successor);
    }
}

// A registration cache does this all the time.
static void free_then_deregister(void) {
    hook_ucx_if_asked();
    for (size_t size = 24; size < 50 << 20; size *= 3) {
        struct ibv_mr* region = register_at(calloc(1, size), size);
        REQUIRE(peer_writes(region, size - 8));
        free(region->addr);
        release_cached_memory();
        REQUIRE(ibv_dereg_mr(region) == 0);
    }
}

static void small_block_under_sanitizer(void) {
    struct ibv_mr* region = register_at(malloc(200), 200);
    REQUIRE(peer_writes(region, 0));
    free(region->addr);
    REQUIRE(!peer_writes(region, 0));
}

static void reallocate(void) {
    for (size_t size = 3000; size < 100 << 20; size *= 25) {
        const size_t mappings = mallinfo2().hblks;
        uint64_t* block = malloc(size);
        const bool is_in_heap = mallinfo2().hblks == mappings;
        const size_t middle = size / 16;
        struct ibv_mr* region = register_at(block, size);
        block[0] = block[middle] = size;
        REQUIRE((block = realloc(block, 16)) != NULL && peer_reads(region, 8 * middle) && last_read == size);
        REQUIRE((block = realloc(block, (size_t)300 << 20)) != NULL && block[0] == size);
        // The key reaches the old pages or none, whatever comes next.
        char* volatile successor = memset(malloc(size), 0xee, size);
        const bool is_reused = (uintptr_t)region->addr + 8 * middle - (uintptr_t)successor < size;
        if (is_in_heap) {  // Its pages stay, and malloc may hand them out again, as with a card.
            REQUIRE(peer_reads(region, 8 * middle) && (!is_reused || last_read == 0xeeeeeeeeeeeeeeee));
        } else {
            REQUIRE(!peer_reads(region, 8 * middle) || last_read == size);
        }
        free(successor);
        free(block);
        REQUIRE(ibv_dereg_mr(region) == 0);
    }
}

// The blocks fill more than one heap of a thread's arena.
enum { block_size = 100000, block_count = 900, mark_offset = block_size / 2 };
static char* blocks[block_count];

static void* allocate_blocks(void* unused) {
    for (uint64_t i = 0; i < block_count; ++i)
        memcpy((blocks[i] = malloc(block_size)) + mark_offset, &i, sizeof i);
    return unused;
}

static void run_thread(void* (*body)(void*), const pthread_attr_t* attributes) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, attributes, body, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// The registered blocks are freed first, so it is the free of a neighbour that would trim the heap.
static void trimmed_heaps(void) {
    hook_ucx_if_asked();
    connection();
    const uint64_t chosen[] = {block_count / 2, block_count - 20, 30};
    for (int in_thread = 0; in_thread < 2; ++in_thread) {
        in_thread ? run_thread(allocate_blocks, NULL) : (void)allocate_blocks(NULL);
        struct ibv_mr* regions[3];
        for (size_t i = 0; i < 3; ++i) regions[i] = register_at(blocks[chosen[i]], block_size);
        for (size_t i = 0; i < 3; ++i) {
            free(blocks[chosen[i]]);
            blocks[chosen[i]] = NULL;
        }
        // It lies below the highest region, so the block that the shim keeps is one of ours.
        char* living = memset(blocks[block_count / 4], 0, block_size);
        blocks[block_count / 4] = NULL;
        for (size_t i = 0; i < block_count; ++i) free(blocks[i]);
        for (size_t i = 0; i < 3; ++i) REQUIRE(peer_reads(regions[i], mark_offset) && last_read == chosen[i]);

        struct ibv_mr* untouched = register_at(living, block_size);
        REQUIRE(malloc_trim(0) == 1 && peer_writes(untouched, mark_offset));
        REQUIRE(!peer_reads(regions[2], mark_offset));
        for (size_t i = 0; i < 2; ++i)
            REQUIRE(!peer_reads(regions[i], mark_offset) || last_read == chosen[i]);
        REQUIRE(ibv_dereg_mr(untouched) == 0);
        free(living);

        const size_t in_use = mallinfo2().uordblks;
        for (size_t i = 0; i < 3; ++i) REQUIRE(ibv_dereg_mr(regions[i]) == 0);
        REQUIRE(mallinfo2().uordblks <= in_use - block_size / 2);
    }
}

// A cache that sees no unmap keeps its regions, and finds them again when malloc repeats an address.
static void cache_of_small_blocks(void) {
    enum { room = 16, size = 20000 };
    struct ibv_mr* cache[room] = {0};
    for (uint64_t round = 0; round < 200; ++round) {
        uint64_t* block = malloc(size);
        size_t i = 0;
        while (cache[i] != NULL && cache[i]->addr != block) REQUIRE(++i < room);
        if (cache[i] == NULL) cache[i] = register_at(block, size);
        block[1000] = round;
        REQUIRE(peer_reads(cache[i], 8000) && last_read == round);
        free(block);
    }
}

// --- What glibc releases by itself ---

static struct ibv_mr* on_stack;

static void* register_own_stack(void* unused) {
    char buffer[span] = {0};
    on_stack = register_at(buffer, sizeof buffer);
    REQUIRE(peer_writes(on_stack, 0));
    return unused;
}

static void ended_thread(void) {
    pthread_attr_t attributes;
    REQUIRE(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 64 << 20) == 0);
    run_thread(register_own_stack, &attributes);
    REQUIRE(!peer_writes(on_stack, 0));
    run_thread(register_own_stack, NULL);
    REQUIRE(!peer_writes(on_stack, 0));
    REQUIRE(pthread_attr_setstack(&attributes, map(NULL, buffer_size, anonymous, -1), buffer_size) == 0);
    run_thread(register_own_stack, &attributes);
    REQUIRE(peer_writes(on_stack, 0));
}

// The variant is the path of a library with a buffer.
static void unloaded_library(void) {
    void* library = dlopen(variant, RTLD_NOW);
    REQUIRE(library != NULL && dlopen(variant, RTLD_NOW) == library);
    struct ibv_mr* region = register_at(dlsym(library, "buffer"), span);
    REQUIRE(dlclose(library) == 0 && peer_writes(region, span - 8));
    REQUIRE(dlclose(library) == 0 && dlopen(variant, RTLD_NOW) != NULL && !peer_writes(region, span - 8));
}

const struct scenario heap_scenarios[] = {
    {"large_blocks", large_blocks},
    {"free_then_deregister", free_then_deregister},
    {"small_block_under_sanitizer", small_block_under_sanitizer},
    {"reallocate", reallocate},
    {"trimmed_heaps", trimmed_heaps},
    {"cache_of_small_blocks", cache_of_small_blocks},
    {"ended_thread", ended_thread},
    {"unloaded_library", unloaded_library},
    {0},
};
