// flow ADDRESS rc|uc|ud QPS TIMEOUT RETRIES: QPs that are connected by hand, and driven from standard input.
//
// It first prints its buffer's address and key and its QP numbers, and then one line for each order. Orders
// begin with a range of QPs, FIRST COUNT.
//
//     connect RANGE ADDRESS BUFFER KEY QP_NUMBER...
//     receive RANGE TIMES SIZE
//     send|write|read RANGE TIMES SIZE
//     break RANGE                 moves the QPs to the error state
//     await RANGE TIMES           for that many completions of each; prints "ok", or the first failure
//     scribble RANGE              keeps changing the buffer from now on
//     leave RANGE _exit|exec|kill once a message is received or a Write has landed, without another call
//     quit RANGE TIMES _exit|exec at the last of that many completions of each
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/qp_states.h"
#include "tools/soak/support.h"

enum { buffer_size = 1 << 20, qkey = 7, most_requests = 1 << 14 };

struct connection {
    struct ibv_qp* qp;
    struct ibv_ah* route;
    uint32_t peer;
    struct grant remote;
    long completions;
};

static struct connection* connections;
static struct ibv_cq* cq;
static struct ibv_mr* region;
static int gid_index;
static struct ibv_qp_attr terms;

static bool is(const char* word, const char* wanted) { return strcmp(word, wanted) == 0; }

static long read_number(void) {
    long number = 0;
    REQUIRE(scanf("%ld", &number) == 1);
    return number;
}

static union ibv_gid gid_of(const char* address) {
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
    REQUIRE(inet_pton(AF_INET, address, &gid.raw[12]) == 1);
    return gid;
}

static void connect_all(struct connection* first, struct connection* end) {
    char address[16];
    REQUIRE(scanf("%15s", address) == 1);
    terms.ah_attr =
        (struct ibv_ah_attr){.grh = {.dgid = gid_of(address), .sgid_index = gid_index, .hop_limit = 9},
                             .is_global = 1,
                             .port_num = 1};
    struct grant remote = {.address = read_number()};
    remote.key = read_number();
    for (struct connection* each = first; each != end; ++each) {
        struct ibv_qp* qp = each->qp;
        each->remote = remote;
        each->peer = terms.dest_qp_num = read_number();
        if (qp->qp_type == IBV_QPT_UD) REQUIRE((each->route = ibv_create_ah(qp->pd, &terms.ah_attr)) != NULL);
        REQUIRE(bring_to_rts(qp, terms) == 0);
    }
}

static void post_one(const char* order, const struct connection* connection, uint32_t size) {
    struct ibv_sge local = {(uintptr_t)region->addr, size, region->lkey};
    const uint64_t id = connection - connections;
    if (is(order, "receive")) {
        struct ibv_recv_wr request = {.wr_id = id, .sg_list = &local, .num_sge = 1};
        struct ibv_recv_wr* refused = NULL;
        REQUIRE(ibv_post_recv(connection->qp, &request, &refused) == 0);
    } else if (is(order, "send")) {
        struct ibv_send_wr request = {.wr_id = id,
                                      .sg_list = &local,
                                      .num_sge = 1,
                                      .opcode = IBV_WR_SEND,
                                      .send_flags = IBV_SEND_SIGNALED,
                                      .wr.ud = {connection->route, connection->peer, qkey}};
        struct ibv_send_wr* refused = NULL;
        REQUIRE(ibv_post_send(connection->qp, &request, &refused) == 0);
    } else {
        REQUIRE(is(order, "write") || is(order, "read"));
        *(char*)region->addr = 1;
        post(connection->qp, is(order, "read") ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, id, local,
             connection->remote);
    }
}

static const char* await_all(struct connection* first, struct connection* end) {
    const long times = read_number();
    for (struct connection* each = first; each != end; each++->completions -= times) {
        for (struct ibv_wc completion; each->completions < times;) {
            if (ibv_poll_cq(cq, 1, &completion) != 1) {
                usleep(500);
            } else if (completion.status == IBV_WC_SUCCESS) {
                ++connections[completion.wr_id].completions;
            } else {
                return ibv_wc_status_str(completion.status);
            }
        }
    }
    return "ok";
}

static void* scribble(void* unused) {
    for (volatile uint64_t* words = region->addr;;) {
        for (int i = 0; i < 1024; i += 8) ++words[i];
    }
    return unused;
}

static void leave_by(const char* how) {
    if (is(how, "kill")) raise(SIGKILL);
    if (is(how, "exec")) execlp("true", "true", NULL);
    _exit(0);
}

// It answers only once it has polled for long enough to be the thread that reads the packets.
static void leave(void) {
    char how[8];
    REQUIRE(scanf("%7s", how) == 1);
    struct ibv_wc completion;
    for (long polls = 0; ibv_poll_cq(cq, 1, &completion) == 0 && *(volatile char*)region->addr == 0;
         ++polls) {
        if (polls == 20000) puts("ok");
    }
    leave_by(how);
}

static const char* obey(const char* order, struct connection* first, struct connection* end) {
    if (is(order, "await")) return await_all(first, end);
    if (is(order, "connect")) {
        connect_all(first, end);
    } else if (is(order, "break")) {
        terms.qp_state = IBV_QPS_ERR;
        for (; first != end; ++first) REQUIRE(ibv_modify_qp(first->qp, &terms, IBV_QP_STATE) == 0);
    } else if (is(order, "scribble")) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, scribble, NULL) == 0);
    } else if (is(order, "leave")) {
        leave();
    } else if (is(order, "quit")) {
        puts(await_all(first, end));
        char how[8];
        REQUIRE(scanf("%7s", how) == 1);
        leave_by(how);
    } else {
        long times = read_number();
        for (const long size = read_number(); times != 0; --times) {
            for (struct connection* each = first; each != end; ++each) post_one(order, each, size);
        }
    }
    return "ok";
}

int main(int count, char** words) {
    REQUIRE(count == 6);
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct ibv_context* device = open_device();
    const union ibv_gid own = gid_of(words[1]);
    for (union ibv_gid gid;; ++gid_index) {
        REQUIRE(ibv_query_gid(device, 1, gid_index, &gid) == 0);
        if (memcmp(gid.raw, own.raw, sizeof gid.raw) == 0) break;
    }
    terms = (struct ibv_qp_attr){.path_mtu = IBV_MTU_1024,
                                 .qkey = qkey,
                                 .qp_access_flags = all_access,
                                 .max_rd_atomic = 8,
                                 .max_dest_rd_atomic = 8,
                                 .min_rnr_timer = 1,
                                 .port_num = 1,
                                 .timeout = atoi(words[4]),
                                 .retry_cnt = atoi(words[5]),
                                 .rnr_retry = 7};
    struct ibv_pd* pd = ibv_alloc_pd(device);
    REQUIRE(pd != NULL && (cq = ibv_create_cq(device, 2 * most_requests, NULL, NULL, 0)) != NULL);
    static uint64_t buffer[buffer_size / 8];
    REQUIRE((region = ibv_reg_mr(pd, buffer, sizeof buffer, all_access)) != NULL);

    const int qps = atoi(words[3]);
    struct ibv_qp_init_attr shape = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {most_requests / qps, most_requests / qps, 1, 1, 0},
                                     .qp_type = is(words[2], "rc")   ? IBV_QPT_RC
                                                : is(words[2], "uc") ? IBV_QPT_UC
                                                                     : IBV_QPT_UD};
    REQUIRE((connections = calloc(qps, sizeof *connections)) != NULL);
    printf("%ju %u", (uintmax_t)(uintptr_t)buffer, region->rkey);
    for (int i = 0; i < qps; ++i) {
        REQUIRE((connections[i].qp = ibv_create_qp(pd, &shape)) != NULL);
        printf(" %u", connections[i].qp->qp_num);
    }
    puts("");

    for (char order[16]; scanf("%15s", order) == 1;) {
        struct connection* first = connections + read_number();
        puts(obey(order, first, first + read_number()));
    }
    return 0;
}
