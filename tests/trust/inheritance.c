// Scenarios of a child that inherits its parent's objects.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "pair.h"

static void post_on_inherited_qp(void) {
    const struct pair pair = connect_pair();
    const pid_t child = fork();
    if (child == 0) {
        struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *refused_send = NULL;
        struct ibv_recv_wr receive = {0}, *refused_receive = NULL;
        REQUIRE(ibv_post_send(pair.client.id->qp, &send, &refused_send) == EPERM && refused_send == &send);
        REQUIRE(ibv_post_recv(pair.server.id->qp, &receive, &refused_receive) == EPERM);
        exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    transfer(&pair);
}

static void await_request(void) {
    if (strstr(variant, "epoll") != NULL) {
        const int set = epoll_create1(0);
        struct epoll_event event = {.events = EPOLLIN};
        REQUIRE(epoll_ctl(set, EPOLL_CTL_ADD, events->fd, &event) == 0 &&
                epoll_wait(set, &event, 1, -1) == 1);
    } else if (strstr(variant, "poll") != NULL) {
        REQUIRE(poll(&(struct pollfd){events->fd, POLLIN, 0}, 1, -1) == 1);
    } else if (strstr(variant, "select") != NULL) {
        fd_set readers;
        FD_ZERO(&readers);
        FD_SET(events->fd, &readers);
        REQUIRE(select(events->fd + 1, &readers, NULL, NULL, NULL) == 1);
    }
}

// The variant names how the child comes to be, how it waits, and whether the id is only bound at the fork.
// The child rejects one request, and the test makes it.
static void serve_inherited_listener(void) {
    const bool is_only_bound = strstr(variant, "bound") != NULL;
    if (is_only_bound) {
        struct sockaddr_in address = listener->route.addr.src_sin;
        REQUIRE(rdma_destroy_id(listener) == 0 && rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) == 0);
        REQUIRE(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0);
    }
    if (strstr(variant, "daemon") != NULL) {
        REQUIRE(daemon(1, 1) == 0);
    } else if (fork() != 0) {
        if (strstr(variant, "lingering") != NULL) getchar();
        _exit(0);
    } else if (strstr(variant, "twice") != NULL && fork() != 0) {
        exit(0);
    }
    alarm(100);  // A daemon is out of the test's reach.
    if (is_only_bound) REQUIRE(rdma_listen(listener, 1) == 0);
    puts("forked");
    fflush(stdout);
    await_request();
    struct rdma_cm_event* event = NULL;
    REQUIRE(rdma_get_cm_event(events, &event) == 0 && event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
    REQUIRE(event->listen_id == listener && rdma_reject(event->id, NULL, 0) == 0);
}

const struct scenario inheritance_scenarios[] = {
    {"inherited_qp", post_on_inherited_qp},
    {"inherited_listener", serve_inherited_listener},
    {0},
};
