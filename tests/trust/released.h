// What the scenarios of released memory share: ways to register memory, and to see what a peer can reach.
#pragma once

#include <stdatomic.h>
#include <sys/mman.h>

#include "pair.h"

enum { page = 4096, span = 5 * page, read_write = PROT_READ | PROT_WRITE };
enum { anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

char* map(void* at, size_t size, int flags, int file);
struct ibv_mr* register_at(void* memory, size_t size);

// Returns the connection that the peer's accesses use, and makes it if there is none.
const struct pair* connection(void);
// These return whether an access to 8 bytes succeeds. A Read leaves them in `last_read`.
bool peer_reads(const struct ibv_mr* region, size_t offset);
bool peer_writes(const struct ibv_mr* region, size_t offset);
extern uint64_t last_read;

bool hook_ucx_if_asked(void);
extern atomic_int unmaps_that_ucx_saw;
