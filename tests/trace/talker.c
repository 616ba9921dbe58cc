/* Connects two QPs in one process, takes the steps on its command line, and prints what comes of them.
 *
 *   connect[:TIMEOUT]  connect6              Make RC QPs. TIMEOUT is RoCE's for ACKs.
 *   unreliable  datagrams                    Make UC or UD QPs, on RoCE.
 *   recv:COUNT                               Post receives at the server.
 *   send:SIZE  write:SIZE  immediate:SIZE  read:SIZE  add    Post a signaled request at the client.
 *   quiet:SIZE  reply:SIZE                   An unsignaled Write; a Write from the server.
 *   client:COUNT  server:COUNT               Wait for completions there, and print them.
 *   client-cm  server-cm  async              Wait for an event, and print it.
 *   states  diff:SIZE  register  clock       Print both states, the bits that differ, the outcome, the time.
 *   allocate  revoke                         Try weftdv_alloc_mr; try to end the peer's rights at the server.
 *   fork  exit                               A child takes the steps up to `exit`, then the parent the rest.
 *   exec  cd  pause                          Start again with the later steps; go to /; wait for input.
 *
 * Requests and receives are numbered from 1, each kind by itself. */
#include <errno.h>
#include <infiniband/weftdv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "examples/loopback.h"
#include "tests/support/qp_states.h"

enum { depth = 256, buffer_size = 1 << 20, qkey = 7 };

struct end {
    const char* name;
    struct rdma_cm_id* id;
    struct ibv_qp* qp;
    struct ibv_mr* mr;
    _Alignas(8) unsigned char buffer[buffer_size];
};

static struct end client, server;
static struct ibv_pd* pd;
static struct ibv_ah* to_server;
static uint64_t requests, receives;

static struct ibv_qp_init_attr equip(struct end* end, enum ibv_qp_type type) {
    end->mr = ibv_reg_mr(pd, end->buffer, buffer_size, ALL_RIGHTS | IBV_ACCESS_REMOTE_ATOMIC);
    struct ibv_cq* cq = ibv_create_cq(pd->context, 2 * depth, NULL, NULL, 0);
    CHECK(end->mr != NULL && cq != NULL);
    return (struct ibv_qp_init_attr){
        .send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1, 0}, .qp_type = type};
}

static struct rdma_cm_event next_event(struct rdma_cm_id* id) {
    struct rdma_cm_event* event = NULL;
    CHECK(rdma_get_cm_event(id->channel, &event) == 0);
    const struct rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    return copy;
}

static void create_connected_qp(struct end* end, uint8_t timeout) {
    if (timeout != 0)
        CHECK(rdma_set_option(end->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1) == 0);
    struct ibv_qp_init_attr init = equip(end, IBV_QPT_RC);
    CHECK(rdma_create_qp(end->id, pd, &init) == 0);
    end->qp = end->id->qp;
}

static void connect_ends(bool ipv6, uint8_t timeout) {
    struct rdma_cm_id* listener = listen_on_loopback(ipv6 ? AF_INET6 : AF_INET);
    client.id = find_route_to(listener);
    create_connected_qp(&client, timeout);
    server.id = request_connection(client.id, listener, NULL);
    create_connected_qp(&server, timeout);
    accept_connection(server.id, client.id, NULL);
    to_server = NULL;
}

static struct ibv_ah_attr way_to_loopback(void) {
    const union ibv_gid loopback = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    struct ibv_ah_attr vector = {.grh = {.dgid = loopback, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    for (union ibv_gid gid;; ++vector.grh.sgid_index) {
        CHECK(ibv_query_gid(pd->context, 1, vector.grh.sgid_index, &gid) == 0);
        if (memcmp(gid.raw, loopback.raw, sizeof gid.raw) == 0) return vector;
    }
}

static void connect_by_hand(enum ibv_qp_type type) {
    struct end* ends[] = {&client, &server};
    for (int i = 0; i < 2; ++i) {
        struct ibv_qp_init_attr init = equip(ends[i], type);
        CHECK((ends[i]->qp = ibv_create_qp(pd, &init)) != NULL);
    }
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024, .qkey = qkey, .ah_attr = way_to_loopback(), .port_num = 1};
    if (type == IBV_QPT_UD) attr.sq_psn = 0xfffffe; /* The PSN wraps after two packets. */
    for (int i = 0; i < 2; ++i) {
        attr.dest_qp_num = ends[1 - i]->qp->qp_num;
        CHECK(bring_to_rts(ends[i]->qp, attr) == 0);
    }
    if (type == IBV_QPT_UD) CHECK((to_server = ibv_create_ah(pd, &attr.ah_attr)) != NULL);
}

static void post_receive(void) {
    struct ibv_sge sge = {(uintptr_t)server.buffer, buffer_size, server.mr->lkey};
    struct ibv_recv_wr request = {.wr_id = ++receives, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    CHECK(ibv_post_recv(server.qp, &request, &refused) == 0);
}

static void post(struct end* from, enum ibv_wr_opcode opcode, uint32_t size, unsigned flags) {
    const struct end* to = from == &client ? &server : &client;
    struct ibv_sge sge = {(uintptr_t)from->buffer, size, from->mr->lkey};
    struct ibv_send_wr request = {
        .wr_id = ++requests, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    if (to_server != NULL) {
        request.wr.ud.ah = to_server;
        request.wr.ud.remote_qpn = to->qp->qp_num;
        request.wr.ud.remote_qkey = qkey;
    } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = (uintptr_t)to->buffer;
        request.wr.atomic.rkey = to->mr->rkey;
    } else {
        request.wr.rdma.remote_addr = (uintptr_t)to->buffer;
        request.wr.rdma.rkey = to->mr->rkey;
    }
    struct ibv_send_wr* refused = NULL;
    CHECK(ibv_post_send(from->qp, &request, &refused) == 0);
}

static void print_completions(const struct end* end, unsigned count) {
    for (; count != 0; --count) {
        const struct ibv_wc wc = wait_for_completion(end->qp->send_cq);
        printf("%s %lu: %s", end->name, wc.wr_id, ibv_wc_status_str(wc.status));
        if (wc.status == IBV_WC_SUCCESS && (wc.opcode & IBV_WC_RECV) != 0) printf(", %u bytes", wc.byte_len);
        printf("\n");
    }
}

static void print_async_event(void) {
    struct ibv_async_event event;
    CHECK(ibv_get_async_event(pd->context, &event) == 0);
    printf("%s: %s\n", event.element.qp == client.qp ? client.name : server.name,
           ibv_event_type_str(event.event_type));
    ibv_ack_async_event(&event);
}

static const char* state_of(const struct end* end) {
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    CHECK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init) == 0);
    return attr.qp_state == IBV_QPS_RTS ? "RTS" : attr.qp_state == IBV_QPS_ERR ? "ERR" : "other";
}

static void print_difference(unsigned size) {
    unsigned count = 0;
    unsigned first = 0;
    for (unsigned bit = 0; bit < 8 * size; ++bit) {
        if (((client.buffer[bit / 8] ^ server.buffer[bit / 8]) >> bit % 8 & 1) != 0 && count++ == 0)
            first = bit;
    }
    if (count == 0) {
        puts("no bits differ");
    } else {
        printf("%u bits differ, from %u\n", count, first);
    }
}

static void print_registration(const char* step, struct ibv_mr* mr) {
    printf("%s: %s\n", step, mr != NULL ? "done" : strerror(errno));
    if (mr != NULL) CHECK(ibv_dereg_mr(mr) == 0);
}

static void print_revocation(void) {
    const int failed =
        ibv_rereg_mr(server.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE);
    printf("revoke: %s\n", failed == 0 ? "done" : strerror(errno));
}

static void print_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("clock %ld\n", now.tv_sec * 1000 + now.tv_nsec / 1000000);
}

/* Returns the step that the caller has come to. */
static char** run_child(char** step) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) return step;
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    printf("child %d\n", child);
    while (strcmp(*step, "exit") != 0) ++step;
    return step;
}

static bool is(const char* step, const char* name) {
    return strcspn(step, ":") == strlen(name) && strncmp(step, name, strlen(name)) == 0;
}

static void take_step(const char* step) {
    const char* colon = strchr(step, ':');
    const unsigned number = colon != NULL ? (unsigned)strtoul(colon + 1, NULL, 10) : 0;
    if (is(step, "connect") || is(step, "connect6")) connect_ends(is(step, "connect6"), (uint8_t)number);
    if (is(step, "unreliable")) connect_by_hand(IBV_QPT_UC);
    if (is(step, "datagrams")) connect_by_hand(IBV_QPT_UD);
    for (unsigned i = 0; is(step, "recv") && i < number; ++i) post_receive();
    if (is(step, "send")) post(&client, IBV_WR_SEND, number, IBV_SEND_SIGNALED);
    if (is(step, "write")) post(&client, IBV_WR_RDMA_WRITE, number, IBV_SEND_SIGNALED);
    if (is(step, "quiet")) post(&client, IBV_WR_RDMA_WRITE, number, 0);
    if (is(step, "reply")) post(&server, IBV_WR_RDMA_WRITE, number, IBV_SEND_SIGNALED);
    if (is(step, "immediate")) post(&client, IBV_WR_RDMA_WRITE_WITH_IMM, number, IBV_SEND_SIGNALED);
    if (is(step, "read")) post(&client, IBV_WR_RDMA_READ, number, IBV_SEND_SIGNALED);
    if (is(step, "add")) post(&client, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_SEND_SIGNALED);
    if (is(step, "client")) print_completions(&client, number);
    if (is(step, "server")) print_completions(&server, number);
    if (is(step, "client-cm")) printf("client: %s\n", rdma_event_str(next_event(client.id).event));
    if (is(step, "server-cm")) printf("server: %s\n", rdma_event_str(next_event(server.id).event));
    if (is(step, "async")) print_async_event();
    if (is(step, "states")) printf("client %s, server %s\n", state_of(&client), state_of(&server));
    if (is(step, "diff")) print_difference(number);
    if (is(step, "register")) print_registration(step, ibv_reg_mr(pd, client.buffer, 4096, 0));
    if (is(step, "allocate")) print_registration(step, weftdv_alloc_mr(pd, 1));
    if (is(step, "revoke")) print_revocation();
    if (is(step, "clock")) print_clock();
    if (is(step, "pause")) (void)getchar();
    if (is(step, "cd")) CHECK(chdir("/") == 0);
    if (is(step, "exit")) exit(0);
}

int main(int count, char** words) {
    (void)count;
    client.name = "client";
    server.name = "server";
    memset(client.buffer, 0xff, buffer_size);
    pd = open_device();
    for (char** step = words + 1; *step != NULL; ++step) {
        if (is(*step, "fork")) {
            step = run_child(step);
        } else if (is(*step, "exec")) {
            *step = words[0];
            CHECK(execv(*step, step) == 0);
        } else {
            take_step(*step);
        }
    }
    return 0;
}
