// Scenarios of signals, threads and processes.
#include <linux/io_uring.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "pair.h"

static _Atomic int signals_caught;
static _Atomic pid_t sleeper;

static void count_signal(int number) { signals_caught += number != 0; }

static void handle(int number, int flags) {
    const struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
    REQUIRE(sigaction(number, &action, NULL) == 0);
}

// Each of these threads stores the errno of its call, or 0.
static void* wait_for_completion(void* error) {
    struct ibv_cq* which = NULL;
    void* unused = NULL;
    sleeper = gettid();
    const int result = ibv_get_cq_event(completions, &which, &unused);
    if (result == 0) ibv_ack_cq_events(which, 1);
    *(_Atomic int*)error = result == 0 ? 0 : errno;
    return NULL;
}

static void* wait_for_connection(void* error) {
    struct rdma_cm_event* event = NULL;
    sleeper = gettid();
    *(_Atomic int*)error = rdma_get_cm_event(events, &event) == 0 ? 0 : errno;
    return NULL;
}

static void* wait_for_async_event(void* error) {
    struct ibv_async_event event;
    sleeper = gettid();
    *(_Atomic int*)error = ibv_get_async_event(pd->context, &event) == 0 ? 0 : errno;
    return NULL;
}

static void* (*const waits[])(void*) = {wait_for_completion, wait_for_connection, wait_for_async_event, NULL};

// Traffic comes first, because a waiting thread may be polling the active sockets.
static pthread_t put_to_sleep(const struct pair* pair, void* (*wait)(void*), _Atomic int* error) {
    transfer(pair);
    drain_completion_events();
    *error = -1;
    sleeper = 0;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, wait, error) == 0);
    await_sleep(&sleeper);
    return thread;
}

static void interrupted_waits(void) {
    const struct pair pair = connect_pair();
    _Atomic int error = 0;
    handle(SIGUSR1, 0);
    for (int i = 0; waits[i] != NULL; ++i) {
        const pthread_t thread = put_to_sleep(&pair, waits[i], &error);
        // As with any call, a signal that comes just before the wait does not end it.
        for (; error == -1; usleep(1000)) pthread_kill(thread, SIGUSR1);
        REQUIRE(pthread_join(thread, NULL) == 0 && error == EINTR);
    }

    handle(SIGUSR1, SA_RESTART);
    const pthread_t thread = put_to_sleep(&pair, wait_for_completion, &error);
    for (signals_caught = 0; signals_caught < 20 && error == -1; usleep(200)) pthread_kill(thread, SIGUSR1);
    REQUIRE(ibv_req_notify_cq(pair.client.cq, 0) == 0);
    post(pair.client.id->qp, IBV_WR_RDMA_READ, 0, whole(pair.client.region), grant_of(pair.server.region));
    REQUIRE(pthread_join(thread, NULL) == 0 && error == 0);
}

static void signal_storm(void) {
    handle(SIGALRM, 0);
    const struct itimerval often = {{0, 200}, {0, 200}};
    REQUIRE(setitimer(ITIMER_REAL, &often, NULL) == 0);
    for (int rounds = 0; rounds < 10 || signals_caught < 100; ++rounds) {
        struct pair pair = connect_pair();
        transfer(&pair);
        destroy_pair(&pair);
    }
}

// A signal that weft's thread had not blocked would go to it, and end the process.
static void blocked_signal(void) {
    const struct pair pair = connect_pair();
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    REQUIRE(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGTERM) == 0);
    transfer(&pair);
    REQUIRE(sigwaitinfo(&set, NULL) == SIGTERM);
}

static void* connect_and_exit(void* pair) {
    *(struct pair*)pair = connect_pair();
    const struct pair* made = pair;
    post(made->client.id->qp, IBV_WR_RDMA_READ, 0, whole(made->client.region), grant_of(made->server.region));
    pthread_exit(NULL);
}

static void thread_exit(void) {
    struct pair pair;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, connect_and_exit, &pair) == 0 && pthread_join(thread, NULL) == 0);
    REQUIRE(next_completion(&pair.client).status == IBV_WC_SUCCESS);
    transfer(&pair);
    pair = connect_pair();
}

static void* outlive_main(void* main_thread) {
    REQUIRE(pthread_join(*(pthread_t*)main_thread, NULL) == 0);
    const struct pair pair = connect_pair();
    transfer(&pair);
    puts("done");
    return NULL;
}

// The process must end with the last of the application's threads: no sooner, and no later.
static void main_thread_exit(void) {
    static pthread_t main_thread;
    main_thread = pthread_self();
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, outlive_main, &main_thread) == 0);
    pthread_exit(NULL);
}

// The ring has a thread of the kernel's, unless io_uring is forbidden here.
static void main_thread_exit_beside_io_uring(void) {
    struct io_uring_params parameters = {.flags = IORING_SETUP_SQPOLL};
    syscall(SYS_io_uring_setup, 4, &parameters);
    main_thread_exit();
}

static void read_and_poll(const struct pair* pair) {
    post(pair->client.id->qp, IBV_WR_RDMA_READ, 0, whole(pair->client.region), grant_of(pair->server.region));
    struct ibv_wc completion;
    while (ibv_poll_cq(pair->client.cq, 1, &completion) == 0) continue;
    REQUIRE(completion.status == IBV_WC_SUCCESS);
}

static _Atomic bool verbs_returned;

static void* use_verbs_while_cancelled(void* argument) {
    const struct pair* pair = argument;
    pthread_cancel(pthread_self());
    read_and_poll(pair);
    REQUIRE(ibv_dereg_mr(ibv_reg_mr(pd, pair->client.region->addr, 1, 0)) == 0);
    REQUIRE(ibv_create_cq(pd->context, 0, NULL, NULL, 0) == NULL);  // This one writes to the log.
    verbs_returned = true;
    pthread_testcancel();
    return NULL;
}

static void cancellation(void) {
    struct pair pair = connect_pair();
    _Atomic int error = 0;
    void* result = NULL;
    for (int i = 0; waits[i] != NULL; ++i) {
        const pthread_t thread = put_to_sleep(&pair, waits[i], &error);
        REQUIRE(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 &&
                result == PTHREAD_CANCELED);
    }
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, use_verbs_while_cancelled, &pair) == 0);
    REQUIRE(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && verbs_returned);
    transfer(&pair);
    pair = connect_pair();
    transfer(&pair);
}

static _Atomic int busy_rounds;

static void* keep_busy(void* pair) {
    for (;; ++busy_rounds) {
        const struct pair* ours = pair;
        post(ours->client.id->qp, IBV_WR_RDMA_READ, 0, whole(ours->client.region),
             grant_of(ours->server.region));
        // An exit ends the connection before it ends this thread.
        while (next_completion(&ours->client).status != IBV_WC_SUCCESS) pause();
    }
    return NULL;
}

static void start_traffic(void) {
    static struct pair pair;
    pair = connect_pair();
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, keep_busy, &pair) == 0);
    while (busy_rounds == 0) usleep(1000);
}

static void await_success(pid_t child) {
    int status = -1;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void children(void) {
    start_traffic();
    char* words[] = {"true", NULL};
    for (int round = 0; round < 5; ++round) {
        pid_t child = fork();
        if (child == 0) exit(ibv_alloc_pd(pd->context) == NULL);
        await_success(child);
        if ((child = vfork()) == 0) {
            closefrom(3);
            _exit(execvp(words[0], words));
        }
        await_success(child);
        REQUIRE(posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0);
        await_success(child);
    }
    for (const int before = busy_rounds; busy_rounds < before + 2;) usleep(1000);
}

// The variant is a command for the shell.
static void exec_with_live_objects(void) {
    start_traffic();
    REQUIRE(execl("/bin/sh", "sh", "-c", variant, NULL) == 0);
}

static void plain_transfer(void) {
    struct pair pair = connect_pair();
    transfer(&pair);
    struct ibv_sge word = whole(pair.client.region);
    word.length = 8;
    post(pair.client.id->qp, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, word, grant_of(pair.server.region));
    REQUIRE(next_completion(&pair.client).status == IBV_WC_SUCCESS);
    post(pair.client.id->qp, IBV_WR_RDMA_READ, 0, word, (struct grant){.key = pair.server.region->rkey});
    REQUIRE(next_completion(&pair.client).status == IBV_WC_REM_ACCESS_ERR);
    destroy_pair(&pair);
}

const struct scenario process_scenarios[] = {
    {"interrupted_waits", interrupted_waits},
    {"signal_storm", signal_storm},
    {"blocked_signal", blocked_signal},
    {"thread_exit", thread_exit},
    {"main_thread_exit", main_thread_exit},
    {"main_thread_exit_beside_io_uring", main_thread_exit_beside_io_uring},
    {"cancellation", cancellation},
    {"children", children},
    {"exec", exec_with_live_objects},
    {"exit", start_traffic},
    {"transfer", plain_transfer},
    {0},
};
