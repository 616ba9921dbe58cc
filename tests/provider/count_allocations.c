/* Preloaded, it prints how often the process called malloc, which is where operator new ends up. */
#include <stdatomic.h>
#include <stdio.h>

void* __libc_malloc(size_t size);

static atomic_ulong calls;

__attribute__((visibility("default"))) void* malloc(size_t size) {
    ++calls;
    return __libc_malloc(size);
}

__attribute__((destructor)) static void report(void) { fprintf(stderr, "malloc calls: %lu\n", calls); }
