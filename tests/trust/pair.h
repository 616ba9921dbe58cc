// Both ends of a connection in one process, for the scenarios of test_host_process.py and its neighbours.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/soak/support.h"

enum { buffer_size = 1 << 20 };

struct end {
    struct rdma_cm_id* id;
    struct ibv_cq* cq;
    struct ibv_mr* region;
};

struct pair {
    struct end client, server;
};

struct scenario {
    const char* name;
    void (*run)(void);
};
// Each list ends with an empty entry.
extern const struct scenario process_scenarios[], descriptor_scenarios[], memory_scenarios[],
    heap_scenarios[];
extern const struct scenario data_path_scenarios[], inheritance_scenarios[], release_scenarios[];

// One of each serves every pair.
extern struct rdma_event_channel* events;
extern struct ibv_comp_channel* completions;
extern struct ibv_pd* pd;
extern struct rdma_cm_id* listener;
extern const char* variant;  // The program's last argument.

// Returns false, with errno set and nothing left behind, if a call fails or the connection does.
bool try_to_connect(struct pair* pair);
struct pair connect_pair(void);
void destroy_pair(struct pair* pair);
void await_event(enum rdma_cm_event_type type);

struct ibv_sge whole(const struct ibv_mr* region);
struct grant grant_of(const struct ibv_mr* region);
// Sleeps on `completions`, so only one thread at a time may use these.
struct ibv_wc next_completion(const struct end* end);
void drain_completion_events(void);
// Writes a pattern to the server and reads it back.
void transfer(const struct pair* pair);

// Waits until the thread, which stores its id there first, has gone to sleep.
void await_sleep(const _Atomic pid_t* thread);
