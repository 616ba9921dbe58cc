/* Threads that wait for events see what they would see of a kernel's channels. Usage: waiting CASE */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>

#include "examples/loopback.h"

enum { many = 2000 };

static sem_t event_seen;

/* This thread acts as rping's does. It is runnable, and not yet back in its read, when the channel is closed.
 */
static void* read_cm_events(void* channel) {
    for (;;) {
        struct rdma_cm_event* event = NULL;
        CHECK(rdma_get_cm_event(channel, &event) == 0);
        rdma_ack_cm_event(event);
        sem_post(&event_seen);
        sched_yield();
    }
    return NULL;
}

static void close_under_event_thread(void) {
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    CHECK(sched_setaffinity(0, sizeof one_core, &one_core) == 0);
    for (int round = 0; round < 30; ++round) {
        struct rdma_event_channel* channel = rdma_create_event_channel();
        struct rdma_cm_id* id = NULL;
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        pthread_t thread;
        CHECK(channel != NULL && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
        CHECK(pthread_create(&thread, NULL, read_cm_events, channel) == 0);
        CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr*)&address, 10000) == 0);
        sem_wait(&event_seen);
        CHECK(rdma_destroy_id(id) == 0);
        rdma_destroy_event_channel(channel);
        for (int turns = 0; turns < 10; ++turns) sched_yield();
        void* result = NULL;
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
        CHECK(result == PTHREAD_CANCELED);
    }
}

/* The server sleeps for each of the client's Sends, so often that it comes to read the socket itself. */
static struct connection pair;
static sem_t asked;

static void post_empty(struct ibv_qp* qp, enum ibv_wr_opcode opcode) {
    struct ibv_send_wr request = {.opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr* refused = NULL;
    CHECK(ibv_post_send(qp, &request, &refused) == 0);
}

static void* send_when_asked(void* unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;) {
        sem_wait(&asked);
        post_empty(pair.client, IBV_WR_SEND);
        wait_for_completion(pair.client->send_cq);
    }
    return unused;
}

static int read_event(void) {
    struct ibv_cq* cq = NULL;
    void* context = NULL;
    if (ibv_get_cq_event(pair.server->recv_cq->channel, &cq, &context) != 0) return errno;
    ibv_ack_cq_events(cq, 1);
    CHECK(wait_for_completion(cq).status == IBV_WC_SUCCESS);
    return 0;
}

static void ask_for_send(void) {
    struct ibv_recv_wr request = {0};
    struct ibv_recv_wr* refused = NULL;
    CHECK(ibv_post_recv(pair.server, &request, &refused) == 0);
    CHECK(ibv_req_notify_cq(pair.server->recv_cq, 0) == 0);
    sem_post(&asked);
}

static void sleep_often(int times) {
    for (int i = 0; i < times; ++i) {
        ask_for_send();
        CHECK(read_event() == 0);
    }
}

static void connect_pair(void) {
    pair = connect_to_self(open_device(), NULL);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, send_when_asked, NULL) == 0);
}

static void await_descriptor(void) {
    struct pollfd channel = {.fd = pair.server->recv_cq->channel->fd, .events = POLLIN};
    CHECK(poll(&channel, 1, 60000) == 1 && read_event() == 0);
    CHECK(poll(&channel, 1, 0) == 0);
}

static void change_to_descriptor(void) {
    connect_pair();
    for (int round = 0; round < 10; ++round) {
        sleep_often(many / 10);
        CHECK(ibv_req_notify_cq(pair.server->send_cq, 0) == 0);
        post_empty(pair.server, IBV_WR_RDMA_WRITE); /* This thread raises the event itself. */
        await_descriptor();
        sleep_often(many / 10);
        ask_for_send(); /* This event needs somebody to read the socket. */
        await_descriptor();
    }
}

/* An iWARP Write completes inside its post, so its event must show at once. */
static void readable_at_once(void) {
    connect_pair();
    struct pollfd channel = {.fd = pair.server->send_cq->channel->fd, .events = POLLIN};
    for (int round = 0; round < 10; ++round) {
        sleep_often(many / 10);
        CHECK(ibv_req_notify_cq(pair.server->send_cq, 0) == 0 && poll(&channel, 1, 0) == 0);
        post_empty(pair.server, IBV_WR_RDMA_WRITE);
        CHECK(poll(&channel, 1, 0) == 1 && read_event() == 0 && poll(&channel, 1, 0) == 0);
    }
}

static atomic_int alarms;
static void on_alarm(int number) { alarms += number == SIGALRM; }

static void handle(int number, int flags) {
    const struct sigaction action = {.sa_handler = on_alarm, .sa_flags = flags};
    CHECK(sigaction(number, &action, NULL) == 0);
}

static void alarm_every(long microseconds) {
    const struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static void restart(bool other_handler_interrupts) {
    handle(SIGALRM, SA_RESTART);
    if (other_handler_interrupts) handle(SIGUSR1, 0);
    connect_pair();
    alarm_every(500);
    while (alarms < 200) sleep_often(100);
}

static void interrupt(void) {
    handle(SIGALRM, 0);
    connect_pair();
    sleep_often(many);
    alarm_every(1000);
    CHECK(read_event() == EINTR);
}

int main(int argc, char** argv) {
    CHECK(argc == 2 && sem_init(&event_seen, 0, 0) == 0 && sem_init(&asked, 0, 0) == 0);
    const char* name = argv[1];
    if (strcmp(name, "close") == 0) {
        close_under_event_thread();
    } else if (strcmp(name, "descriptor") == 0) {
        change_to_descriptor();
    } else if (strcmp(name, "readable") == 0) {
        readable_at_once();
    } else if (strcmp(name, "interrupt") == 0) {
        interrupt();
    } else {
        CHECK(strcmp(name, "restart") == 0 || strcmp(name, "restart-mixed") == 0);
        restart(strcmp(name, "restart-mixed") == 0);
    }
    return 0;
}
