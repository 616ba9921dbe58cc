// Scenarios of descriptors that are closed, replaced, copied or used up.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "pair.h"

enum { most_descriptors = 2048 };

static bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

// A program also has these descriptors on a kernel's device, and knows that it must keep them.
static bool is_known(int fd) {
    return fd <= STDERR_FILENO || fd == events->fd || fd == completions->fd || fd == pd->context->async_fd ||
           fd == pd->context->cmd_fd;
}

static void check_that_all_works(const struct pair* earlier) {
    transfer(earlier);
    struct pair later = connect_pair();
    transfer(&later);
    destroy_pair(&later);
}

static void close_all(void) {
    const struct pair pair = connect_pair();
    int first = most_descriptors;
    while (!is_known(first - 1)) --first;
    const int ours[] = {fcntl(STDIN_FILENO, F_DUPFD, first), fcntl(STDIN_FILENO, F_DUPFD, 1000)};
    if (strcmp(variant, "close_range") == 0) REQUIRE(close_range(first, ~0U, 0) == 0);
    if (strcmp(variant, "closefrom") == 0) closefrom(first);
    for (int fd = first; strcmp(variant, "close") == 0 && fd < most_descriptors; ++fd) close(fd);
    REQUIRE(ours[0] >= 0 && ours[1] >= 0 && !is_open(ours[0]) && !is_open(ours[1]));
    check_that_all_works(&pair);
}

// With its channels, a program gives up its ids. The numbers that it opens next are its own.
static void close_channels_too(void) {
    const struct pair pair = connect_pair();
    REQUIRE(ibv_req_notify_cq(pair.client.cq, 0) == 0);
    closefrom(3);
    FILE* file = tmpfile();
    for (int i = 0; i < 100; ++i) REQUIRE(dup(fileno(file)) >= 0);
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    REQUIRE(ibv_modify_qp(pair.client.id->qp, &error, IBV_QP_STATE) == 0);
    post(pair.client.id->qp, IBV_WR_SEND, 0, whole(pair.client.region), (struct grant){0});
    struct ibv_wc completion;
    REQUIRE(ibv_poll_cq(pair.client.cq, 1, &completion) == 1 && completion.status == IBV_WC_WR_FLUSH_ERR);
    struct stat status;
    REQUIRE(fstat(fileno(file), &status) == 0 && status.st_size == 0);
}

static void replace(void) {
    const struct pair pair = connect_pair();
    const int file = fileno(tmpfile());
    int refused = 0;
    for (int fd = 0; fd < most_descriptors; ++fd) {
        if (is_known(fd) || fd == file || (fd > 255 && !is_open(fd))) continue;
        // A descriptor that the background thread has just been given has a low number for a moment.
        int copy = 0;
        while ((copy = dup2(file, fd)) == -1 && errno == EBUSY && fd <= 255) continue;
        if (copy == fd) continue;
        REQUIRE(errno == EBUSY && fd > 255 && dup3(file, fd, 0) == -1 && errno == EBUSY);
        ++refused;
    }
    REQUIRE(refused != 0 && dup2(-1, events->fd) == -1 && errno == EBADF);
    check_that_all_works(&pair);
    struct stat status;
    REQUIRE(fstat(file, &status) == 0 && status.st_size == 0);
}

static int move(int fd, int how) {
    const int copy = how == 0   ? dup(fd)
                     : how == 1 ? dup2(fd, fd + 200)
                     : how == 2 ? dup3(fd, fd - 100, O_CLOEXEC)
                                : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    REQUIRE(copy >= 0 && close(fd) == 0);
    return copy;
}

static void copy_channels(void) {
    const struct pair pair = connect_pair();
    for (int how = 0; how < 4; ++how) {
        events->fd = move(events->fd, how);
        completions->fd = move(completions->fd, how);
        check_that_all_works(&pair);
    }

    // An event goes to whichever copy is read first, and a child's reads take none of its parent's.
    struct ibv_comp_channel copy = *completions;
    struct pollfd both[] = {{completions->fd, POLLIN, 0}, {copy.fd = dup(completions->fd), POLLIN, 0}};
    struct ibv_cq* which = NULL;
    void* unused = NULL;
    drain_completion_events();
    REQUIRE(ibv_req_notify_cq(pair.client.cq, 0) == 0);
    post(pair.client.id->qp, IBV_WR_RDMA_READ, 0, whole(pair.client.region), grant_of(pair.server.region));
    REQUIRE(poll(both, 1, -1) == 1);
    const pid_t child = fork();
    if (child == 0) _exit(ibv_get_cq_event(&copy, &which, &unused) != 0 || poll(both, 2, 0) != 0);
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0 && poll(both, 2, 0) == 2);
    REQUIRE(ibv_get_cq_event(&copy, &which, &unused) == 0 && which == pair.client.cq &&
            poll(both, 2, 0) == 0);
}

// The program holds all descriptors until a line comes, so that the test can knock from outside meanwhile.
static void run_out(void) {
    const struct pair pair = connect_pair();
    const struct rlimit few = {200, 200};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
    const int first = dup(STDIN_FILENO);
    while (dup(STDIN_FILENO) >= 0) continue;
    struct pair refused;
    REQUIRE(ibv_create_comp_channel(pd->context) == NULL && errno == EMFILE);
    REQUIRE(rdma_create_event_channel() == NULL && errno == EMFILE);
    REQUIRE(!try_to_connect(&refused) && errno == EMFILE);
    transfer(&pair);
    puts("exhausted");
    fflush(stdout);
    getchar();
    REQUIRE(close_range(first, 199, 0) == 0);
    check_that_all_works(&pair);
    puts("recovered");
    fflush(stdout);
    getchar();
}

// The hard limit leaves room for every connection, and the soft one for none.
static void beyond_soft_limit(void) {
    const struct rlimit chosen = {64, 4096};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &chosen) == 0);
    const int first = dup(STDIN_FILENO);
    REQUIRE(close(first) == 0);
    for (int i = 0; i < 100; ++i) connect_pair();
    REQUIRE(dup(STDIN_FILENO) == first);
    while (dup(STDIN_FILENO) >= 0) continue;
    const struct pair last = connect_pair();
    transfer(&last);
    struct rlimit found;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &found) == 0 && found.rlim_cur == chosen.rlim_cur);
}

const struct scenario descriptor_scenarios[] = {
    {"beyond_soft_limit", beyond_soft_limit},
    {"close_all", close_all},
    {"close_channels_too", close_channels_too},
    {"replace", replace},
    {"copy_channels", copy_channels},
    {"no_descriptors", run_out},
    {0},
};
