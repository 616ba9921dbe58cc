#include "loopback.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { queue_depth = 16, timeout_ms = 10000 };

void check(bool holds, const char* condition, const char* file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s does not hold (last error: %s)\n", file, line, condition, strerror(errno));
    exit(1);
}

struct ibv_pd* open_device(void) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* Keeps our lines in order with weft's. */
    struct ibv_context** contexts = rdma_get_devices(NULL);
    if (contexts == NULL || contexts[0] == NULL) {
        fputs("there is no RDMA device: start this program with `weft run`\n", stderr);
        exit(1);
    }
    struct ibv_pd* pd = ibv_alloc_pd(contexts[0]);
    CHECK(pd != NULL);
    rdma_free_devices(contexts);
    return pd;
}

static struct rdma_cm_id* create_id(void) {
    struct rdma_event_channel* channel = rdma_create_event_channel();
    struct rdma_cm_id* id = NULL;
    CHECK(channel != NULL && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    return id;
}

/* Returns the id that the event is about, which for a request is a new one. */
static struct rdma_cm_id* wait_for_event(struct rdma_cm_id* id, enum rdma_cm_event_type type) {
    struct rdma_cm_event* event = NULL;
    CHECK(rdma_get_cm_event(id->channel, &event) == 0 && event->event == type);
    struct rdma_cm_id* subject = event->id;
    rdma_ack_cm_event(event);
    return subject;
}

static void create_qp(struct rdma_cm_id* id, struct ibv_pd* pd, struct ibv_srq* srq) {
    struct ibv_comp_channel* channel = ibv_create_comp_channel(pd->context);
    struct ibv_cq* cq = ibv_create_cq(pd->context, 4 * queue_depth, NULL, channel, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq,
        .recv_cq = cq,
        .srq = srq,
        .cap = {.max_send_wr = queue_depth, .max_recv_wr = queue_depth, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC};
    CHECK(cq != NULL && rdma_create_qp(id, pd, &init) == 0);
}

struct rdma_cm_id* listen_on_loopback(int family) {
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    struct sockaddr* address = family == AF_INET ? (struct sockaddr*)&ipv4 : (struct sockaddr*)&ipv6;
    struct rdma_cm_id* listener = create_id();
    CHECK(rdma_bind_addr(listener, address) == 0 && rdma_listen(listener, 1) == 0);
    return listener;
}

struct rdma_cm_id* find_route_to(struct rdma_cm_id* listener) {
    struct rdma_cm_id* client = create_id();
    CHECK(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), timeout_ms) == 0);
    wait_for_event(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(rdma_resolve_route(client, timeout_ms) == 0);
    wait_for_event(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return client;
}

struct rdma_cm_id* request_connection(struct rdma_cm_id* client, struct rdma_cm_id* listener,
                                      struct rdma_conn_param* terms) {
    CHECK(rdma_connect(client, terms) == 0);
    return wait_for_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
}

void accept_connection(struct rdma_cm_id* server, struct rdma_cm_id* client, struct rdma_conn_param* terms) {
    CHECK(rdma_accept(server, terms) == 0);
    wait_for_event(client, RDMA_CM_EVENT_ESTABLISHED);
    wait_for_event(server, RDMA_CM_EVENT_ESTABLISHED);
}

struct connection connect_to_self(struct ibv_pd* pd, struct ibv_srq* srq) {
    struct rdma_cm_id* listener = listen_on_loopback(AF_INET);
    struct rdma_cm_id* client = find_route_to(listener);
    create_qp(client, pd, NULL);
    struct rdma_cm_id* server = request_connection(client, listener, NULL);
    create_qp(server, pd, srq);
    accept_connection(server, client, NULL);
    return (struct connection){client->qp, server->qp};
}

char* map_memory(size_t length) {
    void* memory =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

struct ibv_wc wait_for_completion(struct ibv_cq* cq) {
    struct ibv_wc completion;
    int count = 0;
    while ((count = ibv_poll_cq(cq, 1, &completion)) == 0) sched_yield();
    CHECK(count == 1);
    return completion;
}

enum ibv_wc_status run_request(struct ibv_qp* qp, struct ibv_send_wr* request) {
    struct ibv_send_wr* refused = NULL;
    request->send_flags |= IBV_SEND_SIGNALED;
    CHECK(ibv_post_send(qp, request, &refused) == 0);
    return wait_for_completion(qp->send_cq).status;
}

enum ibv_wc_status rdma_read(struct ibv_qp* qp, void* to, uint32_t length, uint64_t iova, uint32_t rkey) {
    struct ibv_mr* sink = ibv_reg_mr(qp->pd, to, length, ALL_RIGHTS);
    CHECK(sink != NULL);
    struct ibv_sge sge = {(uintptr_t)to, length, sink->lkey};
    struct ibv_send_wr request = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_READ, .wr.rdma = {iova, rkey}};
    const enum ibv_wc_status status = run_request(qp, &request);
    CHECK(ibv_dereg_mr(sink) == 0);
    return status;
}
