#include "support.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void fail(const char* file, int line, const char* condition) {
    fprintf(stderr, "%s:%d: expected %s (errno: %s)\n", file, line, condition, strerror(errno));
    _exit(1);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

uint64_t next_random(uint64_t* state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ *state >> 32;
}

uint32_t random_size(uint64_t* state, uint32_t most) {
    const uint32_t bound = most >> next_random(state) % (32 - __builtin_clz(most));
    return 1 + next_random(state) % bound;
}

void fill(void* bytes, size_t size, uint64_t seed) {
    for (size_t at = 0; at < size; at += 8) {
        const uint64_t word = next_random(&seed);
        if (size - at >= 8) {
            memcpy((char*)bytes + at, &word, 8);
        } else {
            memcpy((char*)bytes + at, &word, size - at);
        }
    }
}

bool holds(const void* bytes, size_t size, uint64_t seed) {
    for (size_t at = 0; at < size; at += 8) {
        const uint64_t word = next_random(&seed);
        if (size - at < 8) return memcmp((const char*)bytes + at, &word, size - at) == 0;
        if (memcmp((const char*)bytes + at, &word, 8) != 0) return false;
    }
    return true;
}

struct sockaddr_in parse_address(const char* host, const char* port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    REQUIRE(inet_pton(AF_INET, host, &address.sin_addr) == 1);
    return address;
}

struct ibv_context* open_device(void) {
    struct ibv_context** devices = rdma_get_devices(NULL);
    REQUIRE(devices != NULL && devices[0] != NULL);
    struct ibv_context* device = devices[0];
    rdma_free_devices(devices);
    return device;
}

struct rdma_conn_param parameters_with(const struct grant* grant) {
    return (struct rdma_conn_param){.private_data = grant,
                                    .private_data_len = sizeof *grant,
                                    .responder_resources = 4,
                                    .initiator_depth = 4,
                                    .retry_count = 7,
                                    .rnr_retry_count = 7};
}

void post(struct ibv_qp* qp, enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge local,
          struct grant remote) {
    struct ibv_send_wr request = {
        .wr_id = id, .sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = remote.address;
        request.wr.atomic.rkey = remote.key;
        request.wr.atomic.compare_add = 1;
    } else {
        request.wr.rdma.remote_addr = remote.address;
        request.wr.rdma.rkey = remote.key;
    }
    struct ibv_send_wr* refused = NULL;
    REQUIRE(ibv_post_send(qp, &request, &refused) == 0);
}
