// leaver ADDRESS PORT WAY: a client that writes blocks, and then leaves in that way. With "receive" for WAY,
// its server. Both wait for a line once they are connected. The server's says how many blocks must arrive.
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "tools/soak/support.h"

enum { block_size = 20011, blocks = 700 };

static char memory[blocks + 1][block_size];  // The server writes to the last block.
static struct rdma_event_channel* events;
static struct rdma_cm_id* id;
static struct ibv_cq* cq;
static struct ibv_mr* region;
static struct grant ours, theirs;

static void say(const char* word, int number) {
    printf("%s %d\n", word, number);
    fflush(stdout);
}

static void await_event(enum rdma_cm_event_type type) {
    struct rdma_cm_event* event = NULL;
    REQUIRE(rdma_get_cm_event(events, &event) == 0 && event->event == type);
    id = event->id;
    if (event->param.conn.private_data_len != 0)
        memcpy(&theirs, event->param.conn.private_data, sizeof theirs);
    rdma_ack_cm_event(event);
}

static struct rdma_conn_param equip(void) {
    struct ibv_pd* pd = ibv_alloc_pd(id->verbs);
    REQUIRE((region = ibv_reg_mr(pd, memory, sizeof memory, all_access)) != NULL);
    REQUIRE((cq = ibv_create_cq(id->verbs, blocks + 1, NULL, NULL, 0)) != NULL);
    struct ibv_qp_init_attr shape = {
        .send_cq = cq, .recv_cq = cq, .cap = {blocks + 1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    REQUIRE(rdma_create_qp(id, pd, &shape) == 0);
    ours = (struct grant){(uintptr_t)memory, region->rkey};
    return parameters_with(&ours);
}

static void write_block(int block, uint32_t length) {
    const struct grant target = {theirs.address + (uint64_t)block * block_size, theirs.key};
    post(id->qp, IBV_WR_RDMA_WRITE, block, (struct ibv_sge){(uintptr_t)memory[block], length, region->lkey},
         target);
}

// Returns -1 if no completion came in time.
static int next_status(double seconds) {
    struct ibv_wc completion;
    for (const double end = now() + seconds; ibv_poll_cq(cq, 1, &completion) == 0; usleep(20)) {
        if (now() > end) return -1;
    }
    return (int)completion.status;
}

static bool has_event(int milliseconds) {
    return poll(&(struct pollfd){events->fd, POLLIN, 0}, 1, milliseconds) == 1;
}

// The server keeps writing, because input is what makes a kernel reset a socket that has been closed.
static int receive(const struct sockaddr_in* address) {
    REQUIRE(rdma_bind_addr(id, (struct sockaddr*)address) == 0 && rdma_listen(id, 1) == 0);
    say("listening", 0);
    await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_conn_param parameters = equip();
    REQUIRE(rdma_accept(id, &parameters) == 0);
    await_event(RDMA_CM_EVENT_ESTABLISHED);
    say("connected", 0);
    int owed = 0;
    REQUIRE(scanf("%d", &owed) == 1 && owed > 0);
    for (bool may_write = true; !holds(memory[owed - 1], block_size, owed) && !has_event(1);) {
        if (may_write) write_block(blocks, 8);
        may_write = next_status(0) == IBV_WC_SUCCESS;
    }
    int intact = 0;
    while (intact < owed && holds(memory[intact], block_size, intact + 1)) ++intact;
    say("intact", intact);
    while (getchar() != EOF) continue;
    return 0;
}

static void disconnect_with_all_posted(void) {
    for (int block = 0; block < blocks; ++block) write_block(block, block_size);
    REQUIRE(rdma_disconnect(id) == 0);
    write_block(0, 1);
    say("completed", blocks);
    for (int block = 0; block < blocks; ++block) REQUIRE(next_status(100) == IBV_WC_SUCCESS);
    REQUIRE(next_status(100) == IBV_WC_WR_FLUSH_ERR);
}

static void exit_at_once(int number) { _exit(number != SIGALRM); }

static void leave(const char* way) {
    char* const words[] = {"true", NULL};
    if (strcmp(way, "exit") == 0) exit(0);
    if (strcmp(way, "_exit") == 0) _exit(0);
    if (strcmp(way, "quick_exit") == 0) quick_exit(0);
    if (strcmp(way, "execvp") == 0) execvp(words[0], words);
    if (strcmp(way, "execle") == 0)
        execle("/bin/sh", "sh", "-c", "exit $CODE", NULL, (char*[]){"CODE=0", NULL});
    if (strcmp(way, "daemon") == 0) _exit(daemon(1, 1));
    if (strcmp(way, "handler") == 0) {
        signal(SIGALRM, exit_at_once);
        REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 5000}}, NULL) == 0);
        for (struct ibv_wc completion;;) ibv_poll_cq(cq, 1, &completion);
    }
    if (strcmp(way, "failed_exec") == 0) {
        REQUIRE(execl("/no/such/program", "none", NULL) == -1);
        write_block(0, block_size);
        REQUIRE(next_status(100) == IBV_WC_SUCCESS);
        exit(0);
    }
    REQUIRE(strcmp(way, "destroy") == 0 && rdma_disconnect(id) == 0);
    rdma_destroy_qp(id);
    REQUIRE(rdma_destroy_id(id) == 0);
    while (getchar() != EOF) continue;
}

int main(int count, char** words) {
    REQUIRE(count == 4);
    const struct sockaddr_in address = parse_address(words[1], words[2]);
    const char* way = words[3];
    REQUIRE((events = rdma_create_event_channel()) != NULL &&
            rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0);
    if (strcmp(way, "receive") == 0) return receive(&address);

    for (int block = 0; block < blocks; ++block) fill(memory[block], block_size, block + 1);
    REQUIRE(rdma_resolve_addr(id, NULL, (struct sockaddr*)&address, 10000) == 0);
    await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
    REQUIRE(rdma_resolve_route(id, 10000) == 0);
    await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
    struct rdma_conn_param parameters = equip();
    REQUIRE(rdma_connect(id, &parameters) == 0);
    await_event(RDMA_CM_EVENT_ESTABLISHED);
    say("connected", 0);
    getchar();

    if (strcmp(way, "disconnect") == 0 || strcmp(way, "idle_disconnect") == 0) {
        way[0] == 'd' ? disconnect_with_all_posted() : REQUIRE(rdma_disconnect(id) == 0);
        await_event(RDMA_CM_EVENT_DISCONNECTED);
        return 0;
    }
    // The client writes as many blocks as the network takes.
    int completed = 0;
    do {
        write_block(completed, block_size);
    } while (next_status(completed == 0 ? 100 : 0.1) == IBV_WC_SUCCESS && ++completed < blocks);
    say("completed", completed);
    leave(way);
    return 0;
}
