// One connection of the node: rounds of checked data, and an account of every request.
//
// In a round the client writes a pattern to the server, reads it back, and sends its seed. The server checks
// its memory and answers. The client then checks what it read.
#pragma once

#include "support.h"

struct note {
    uint64_t seed;
    uint32_t size;
    uint32_t is_last;  // The server is to disconnect.
};

// A request's id is the address of its queue's account, with its number in the top 16 bits.
struct account {
    struct connection* owner;
    uint16_t posted;
    uint16_t completed;
};

struct connection {
    struct connection* next;
    struct connection** link;
    struct rdma_cm_id* id;
    bool is_client;
    bool is_established;
    bool is_closing;  // We have disconnected.
    bool has_ended;   // rdma_cm has reported the end.
    bool has_failed;  // A request has failed.
    bool is_settled;
    bool in_round;
    bool server_closes;
    uint64_t rounds_left;
    uint32_t size;
    struct account sends, receives;
    struct grant ours, theirs;
    struct ibv_mr* region;
    struct note outgoing, incoming;
    char data[];  // `size` bytes that are written, and `size` that are read back.
};

struct connection* connection_open(struct rdma_cm_id* id, struct ibv_pd* pd, struct ibv_cq* cq,
                                   uint32_t size);
void connection_destroy(struct connection* connection);
void connection_disconnect(struct connection* connection);
void connection_start_round(struct connection* connection);
struct connection* connection_of(const struct ibv_wc* completion);
// Returns whether the completion finished a round.
bool connection_complete(const struct ibv_wc* completion);
// Whether every request has completed.
bool connection_is_idle(const struct connection* connection);
