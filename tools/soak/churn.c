// soak_churn ADDRESS ROUNDS: four pairs of threads connect, exchange a message and part, all in one process.
//
// Some requests are rejected. A connection is ended by either side, by both, or by destroying its id.
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#include "support.h"

enum { pairs = 4 };

struct pair {
    pthread_t server, client;
    struct rdma_cm_id* listener;
    struct sockaddr_in address;
};

struct end {
    struct rdma_cm_id* id;
    struct ibv_mr* region;
    int outgoing, incoming;
};

static struct ibv_pd* pd;
static int rounds;

static bool is_rejected(int round) { return round % 5 == 4; }

static void prepare(struct end* end) {
    struct ibv_qp_init_attr shape = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    REQUIRE(rdma_create_qp(end->id, pd, &shape) == 0);
    REQUIRE((end->region = ibv_reg_mr(pd, end, sizeof *end, all_access)) != NULL);
    REQUIRE(rdma_post_recv(end->id, NULL, &end->incoming, sizeof end->incoming, end->region) == 0);
}

static void send_number(struct end* end) {
    REQUIRE(rdma_post_send(end->id, NULL, &end->outgoing, sizeof end->outgoing, end->region, 0) == 0);
    // The Send is flushed if the peer has left without acknowledging it.
    struct ibv_wc completion;
    REQUIRE(rdma_get_send_comp(end->id, &completion) == 1);
}

static void receive_number(struct end* end) {
    struct ibv_wc completion;
    REQUIRE(rdma_get_recv_comp(end->id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
    REQUIRE(end->incoming == end->outgoing);
}

static void leave(struct end* end, bool disconnects) {
    if (disconnects) REQUIRE(rdma_disconnect(end->id) == 0);
    rdma_destroy_qp(end->id);
    REQUIRE(rdma_destroy_id(end->id) == 0 && ibv_dereg_mr(end->region) == 0);
}

static void* serve(void* argument) {
    const struct pair* pair = argument;
    for (int round = 0; round < rounds; ++round) {
        struct end end = {.outgoing = round, .incoming = -1};
        REQUIRE(rdma_get_request(pair->listener, &end.id) == 0);
        prepare(&end);
        if (is_rejected(round)) {
            REQUIRE(rdma_reject(end.id, NULL, 0) == 0);
            leave(&end, false);
            continue;
        }
        REQUIRE(rdma_accept(end.id, NULL) == 0);
        receive_number(&end);
        send_number(&end);
        leave(&end, round % 2 == 0);
    }
    return NULL;
}

static void* call(void* argument) {
    struct pair* pair = argument;
    for (int round = 0; round < rounds; ++round) {
        struct end end = {.outgoing = round, .incoming = -1};
        REQUIRE(rdma_create_id(NULL, &end.id, NULL, RDMA_PS_TCP) == 0);
        REQUIRE(rdma_resolve_addr(end.id, NULL, (struct sockaddr*)&pair->address, 1000) == 0);
        REQUIRE(rdma_resolve_route(end.id, 1000) == 0);
        prepare(&end);
        REQUIRE((rdma_connect(end.id, NULL) != 0) == is_rejected(round));
        if (!is_rejected(round)) {
            send_number(&end);
            receive_number(&end);
        }
        leave(&end, !is_rejected(round) && round % 4 < 2);
    }
    return NULL;
}

int main(int count, char** words) {
    REQUIRE(count == 3);
    rounds = atoi(words[2]);
    REQUIRE((pd = ibv_alloc_pd(open_device())) != NULL);
    static struct pair all[pairs];
    for (struct pair* pair = all; pair != all + pairs; ++pair) {
        pair->address = parse_address(words[1], "0");
        REQUIRE(rdma_create_id(NULL, &pair->listener, NULL, RDMA_PS_TCP) == 0);
        REQUIRE(rdma_bind_addr(pair->listener, (struct sockaddr*)&pair->address) == 0);
        REQUIRE(rdma_listen(pair->listener, 1) == 0);
        pair->address.sin_port = rdma_get_src_port(pair->listener);
        REQUIRE(pthread_create(&pair->server, NULL, serve, pair) == 0);
        REQUIRE(pthread_create(&pair->client, NULL, call, pair) == 0);
    }
    for (struct pair* pair = all; pair != all + pairs; ++pair) {
        REQUIRE(pthread_join(pair->server, NULL) == 0 && pthread_join(pair->client, NULL) == 0);
        REQUIRE(rdma_destroy_id(pair->listener) == 0);
    }
    printf("%d connections\n", pairs * rounds);
    return 0;
}
