// What the soak programs share: failing loudly, and data that can be checked.
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char* file, int line, const char* condition);

enum {
    all_access =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC
};

// Where the peer may write and read.
struct grant {
    uint64_t address;
    uint32_t key;
};

double now(void);
uint64_t next_random(uint64_t* state);
// Returns a size from 1 to `most`, with every power of two about as likely as any other.
uint32_t random_size(uint64_t* state, uint32_t most);

void fill(void* bytes, size_t size, uint64_t seed);
bool holds(const void* bytes, size_t size, uint64_t seed);

struct sockaddr_in parse_address(const char* host, const char* port);
struct ibv_context* open_device(void);
struct rdma_conn_param parameters_with(const struct grant* grant);

// Posts a signaled request. `remote` is for Writes, Reads and Fetch-and-Adds, which add 1.
void post(struct ibv_qp* qp, enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge local,
          struct grant remote);
