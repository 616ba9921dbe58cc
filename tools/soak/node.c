// soak_node ADDRESS PORT SIZE: a server or a client that obeys lines on its standard input.
//
//   listen [1]        listens, on a new id each time; with 1, keeps ended connections as `dial` does
//   open N            makes N connections, and answers once they are established
//   move R            R rounds on every connection, and answers when they are done
//   cycle N           N connections, each for one round; the two sides take turns at disconnecting
//   dial R            one connection that moves R rounds and then idles; answers at once
//   disconnect        ends every connection, and any that comes before the next `listen` or `dial`
//   destroy           the same, by destroying the QP and the id with requests outstanding
//   settle            answers once every connection has ended and all its requests have completed
//   report            answers at once
//
// Each answer is one line of JSON. A wrong byte, or a request or an ending that is reported twice, is fatal.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "connection.h"

enum { most_connections = 20000, cycles_at_once = 8, openings_at_once = 128 };
enum goal { no_goal, all_open, all_moved, all_settled };
enum fate { live, disconnect, destroy };

static struct sockaddr_in address;
static uint32_t size;
static struct rdma_event_channel* events;
static struct ibv_comp_channel* completions;
static struct ibv_pd* pd;
static struct ibv_cq* cq;
static struct rdma_cm_id* listener;
static struct connection* connections;

static enum goal goal;
static enum fate fate;
static bool is_cycling;
// An ended connection is kept until the next order, so that a second ending would show.
static bool keeps_ended;
static uint64_t first_rounds;
static long to_open, opening, moving, unsettled;
static long established, ended, broken, rounds, answers;
static double ended_at;

static int entries_in(const char* path) {
    DIR* directory = opendir(path);
    REQUIRE(directory != NULL);
    int count = 0;
    for (struct dirent* entry; (entry = readdir(directory)) != NULL;) count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

static long resident_bytes(void) {
    long pages = 0;
    FILE* file = fopen("/proc/self/statm", "r");
    REQUIRE(file != NULL && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

static void report(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    const struct mallinfo2 heap = mallinfo2();
    printf(
        "{\"answer\": %ld, \"established\": %ld, \"ended\": %ld, \"broken\": %ld, \"rounds\": %ld, "
        "\"unsettled\": %ld, \"ended_at\": %f, \"cpu\": %f, \"descriptors\": %d, \"threads\": %d, \"heap\": "
        "%zu, "
        "\"resident\": %ld}\n",
        ++answers, established, ended, broken, rounds, unsettled, ended_at,
        (double)used.tv_sec + (double)used.tv_nsec / 1e9, entries_in("/proc/self/fd"),
        entries_in("/proc/self/task"), heap.uordblks + heap.hblkhd, resident_bytes());
    fflush(stdout);
    goal = no_goal;
}

static struct connection* add(struct rdma_cm_id* id) {
    struct connection* added = connection_open(id, pd, cq, size);
    if ((added->next = connections) != NULL) connections->link = &added->next;
    *(added->link = &connections) = added;
    ++unsettled;
    return added;
}

static void drop(struct connection* connection) {
    if ((*connection->link = connection->next) != NULL) connection->next->link = connection->link;
    unsettled -= !connection->is_settled;
    opening -= connection->is_client && !connection->is_established && !connection->has_ended;
    connection_destroy(connection);
}

static void settle_if_done(struct connection* connection) {
    if (!connection->has_ended || !connection_is_idle(connection)) return;
    REQUIRE(!connection->is_settled);
    connection->is_settled = true;
    --unsettled;
    if (!keeps_ended) drop(connection);
}

static void end(struct connection* connection) {
    REQUIRE(!connection->has_ended);
    connection->has_ended = true;
    opening -= connection->is_client && !connection->is_established;
    broken += !connection->is_established || connection->rounds_left != 0;
    moving -= connection->rounds_left != 0;
    ++ended;
    ended_at = now();
    connection_disconnect(connection);
    settle_if_done(connection);
}

static void go_on(struct connection* connection) {
    if (connection->rounds_left != 0 || connection->server_closes) return connection_start_round(connection);
    if (is_cycling) connection_disconnect(connection);
}

static void give_rounds(struct connection* connection, uint64_t count) {
    connection->rounds_left = count;
    moving += count != 0;
    go_on(connection);
}

static void apply_fate(struct connection* connection) {
    if (fate == destroy) return drop(connection);
    if (fate == disconnect && connection->is_established) connection_disconnect(connection);
}

static void on_established(struct connection* connection, struct grant theirs) {
    ++established;
    connection->is_established = true;
    if (connection->is_client) {
        --opening;
        connection->theirs = theirs;
        connection->server_closes = is_cycling && established % 2 == 0;
        give_rounds(connection, first_rounds);
    }
    apply_fate(connection);
}

static void on_event(struct rdma_cm_event* event) {
    struct rdma_cm_id* id = event->id;
    const enum rdma_cm_event_type type = event->event;
    struct grant theirs = {0};
    if (type == RDMA_CM_EVENT_ESTABLISHED && event->param.conn.private_data_len >= sizeof theirs) {
        memcpy(&theirs, event->param.conn.private_data, sizeof theirs);
    }
    rdma_ack_cm_event(event);
    struct connection* connection = type == RDMA_CM_EVENT_CONNECT_REQUEST ? add(id) : id->context;
    struct rdma_conn_param parameters = parameters_with(&connection->ours);
    switch (type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED: return REQUIRE(rdma_resolve_route(id, 1000) == 0);
        case RDMA_CM_EVENT_ROUTE_RESOLVED: return REQUIRE(rdma_connect(id, &parameters) == 0);
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            if (rdma_accept(id, &parameters) != 0) return end(connection);
            return apply_fate(connection);
        case RDMA_CM_EVENT_ESTABLISHED: return on_established(connection, theirs);
        case RDMA_CM_EVENT_TIMEWAIT_EXIT: return;
        default: return end(connection);
    }
}

static void take_events(void) {
    for (struct rdma_cm_event* event; rdma_get_cm_event(events, &event) == 0;) on_event(event);
    REQUIRE(errno == EAGAIN);
}

// Takes one batch, so that endless rounds do not keep orders waiting. Returns whether there may be more.
static bool take_completions(void) {
    struct ibv_wc batch[64];
    const int count = ibv_poll_cq(cq, 64, batch);
    REQUIRE(count >= 0);
    for (int i = 0; i < count; ++i) {
        struct connection* connection = connection_of(&batch[i]);
        if (connection_complete(&batch[i])) {
            ++rounds;
            if (connection->is_client) moving -= connection->rounds_left == 0;
            if (connection->is_client) go_on(connection);
        }
        if (batch[i].status != IBV_WC_SUCCESS && batch[i].status != IBV_WC_WR_FLUSH_ERR) {
            fprintf(stderr, "a request failed: %s\n", ibv_wc_status_str(batch[i].status));
            connection_disconnect(connection);
        }
        settle_if_done(connection);
    }
    return count != 0;
}

static void open_more(void) {
    for (; to_open != 0 && (is_cycling ? unsettled < cycles_at_once : opening < openings_at_once);
         --to_open) {
        struct rdma_cm_id* id = NULL;
        REQUIRE(rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0);
        REQUIRE(rdma_resolve_addr(id, NULL, (struct sockaddr*)&address, 1000) == 0);
        // The id has a device only once its event has been read, and that may not be the first in line.
        struct rdma_cm_event* event = NULL;
        for (;; on_event(event)) {
            REQUIRE(poll(&(struct pollfd){.fd = events->fd, .events = POLLIN}, 1, -1) == 1);
            REQUIRE(rdma_get_cm_event(events, &event) == 0);
            if (event->id == id) break;
        }
        REQUIRE(event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
        add(id)->is_client = true;
        ++opening;
        on_event(event);
    }
}

static void for_each(void (*visit)(struct connection*)) {
    for (struct connection *each = connections, *next; each != NULL; each = next) {
        next = each->next;
        visit(each);
    }
}

static void drop_if_settled(struct connection* connection) {
    if (connection->is_settled) drop(connection);
}

static void start_moving(struct connection* connection) { give_rounds(connection, first_rounds); }

static void listen_again(bool keeping) {
    if (listener != NULL) REQUIRE(rdma_destroy_id(listener) == 0);
    REQUIRE(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) == 0);
    REQUIRE(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0);
    REQUIRE(rdma_listen(listener, 1024) == 0);
    keeps_ended = keeping;
}

static void obey(const char* order, long number) {
    const bool is_dial = strcmp(order, "dial") == 0;
    for_each(drop_if_settled);
    if (strcmp(order, "listen") == 0) {
        fate = live;
        listen_again(number != 0);
    } else if (is_dial || strcmp(order, "open") == 0 || strcmp(order, "cycle") == 0) {
        fate = live;
        keeps_ended = is_dial;
        is_cycling = order[0] == 'c';
        to_open = is_dial ? 1 : number;
        first_rounds = is_dial ? number : is_cycling;
        goal = is_dial ? no_goal : is_cycling ? all_settled : all_open;
        open_more();
    } else if (strcmp(order, "move") == 0) {
        first_rounds = number;
        moving = 0;
        for_each(start_moving);
        goal = all_moved;
    } else if (strcmp(order, "disconnect") == 0 || strcmp(order, "destroy") == 0) {
        fate = order[1] == 'i' ? disconnect : destroy;
        for_each(apply_fate);
    } else if (strcmp(order, "settle") == 0) {
        goal = all_settled;
    } else {
        REQUIRE(strcmp(order, "report") == 0);
    }
    if (goal == no_goal) report();
}

// Returns false at the end of the input.
static bool take_order(void) {
    char line[64] = {0};
    for (size_t length = 0; length == 0 || line[length - 1] != '\n'; ++length) {
        REQUIRE(length + 1 < sizeof line);
        if (read(STDIN_FILENO, &line[length], 1) != 1) return false;
    }
    char order[16];
    long number = 0;
    REQUIRE(sscanf(line, "%15s %ld", order, &number) >= 1);
    obey(order, number);
    return true;
}

static bool goal_is_met(void) {
    const long left = goal == all_open ? opening : goal == all_moved ? moving : unsettled;
    return goal != no_goal && to_open == 0 && left == 0;
}

static void set_up(void) {
    struct rlimit limit;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    struct ibv_context* device = open_device();
    REQUIRE((events = rdma_create_event_channel()) != NULL);
    REQUIRE((completions = ibv_create_comp_channel(device)) != NULL);
    REQUIRE((pd = ibv_alloc_pd(device)) != NULL);
    REQUIRE(ibv_dereg_mr(ibv_reg_mr(pd, &limit, 1, 0)) == 0);  // The first region keeps a descriptor.
    REQUIRE((cq = ibv_create_cq(device, 6 * most_connections, NULL, completions, 0)) != NULL);
    REQUIRE(fcntl(events->fd, F_SETFL, O_NONBLOCK) == 0 && fcntl(completions->fd, F_SETFL, O_NONBLOCK) == 0);
    REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
}

int main(int count, char** words) {
    REQUIRE(count == 4);
    address = parse_address(words[1], words[2]);
    size = atoi(words[3]);
    set_up();
    for (bool is_busy = false;;) {
        struct pollfd watched[] = {{events->fd, POLLIN, 0},
                                   {completions->fd, POLLIN, 0},
                                   {goal == no_goal ? STDIN_FILENO : -1, POLLIN, 0}};
        REQUIRE(poll(watched, 3, is_busy ? 0 : -1) >= 0 || errno == EINTR);
        if (watched[0].revents != 0) take_events();
        struct ibv_cq* which = NULL;
        void* unused = NULL;
        if (watched[1].revents != 0 && ibv_get_cq_event(completions, &which, &unused) == 0) {
            ibv_ack_cq_events(cq, 1);
            REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
        }
        is_busy = take_completions();
        if (watched[2].revents != 0 && !take_order()) return 0;
        open_more();
        if (goal_is_met()) report();
    }
}
