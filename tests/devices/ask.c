// Asks one question of a device or of rdma_cm, and prints the answer. `main` lists the questions.
#include <errno.h>
#include <glob.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/qp_states.h"

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static struct sockaddr* address(const char* host, const char* port) {
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};
    struct addrinfo* found = NULL;
    if (strcmp(host, "-") == 0) return NULL;
    MUST(getaddrinfo(host, port, &hints, &found) == 0);
    return found->ai_addr;
}

static struct rdma_cm_id* make_id(void) {
    struct rdma_cm_id* id = NULL;
    MUST(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) == 0);
    return id;
}

static struct ibv_context* open_first(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    MUST(devices != NULL && devices[0] != NULL);
    struct ibv_context* context = ibv_open_device(devices[0]);
    MUST(context != NULL);
    ibv_free_device_list(devices);
    return context;
}

static void print_cm_event(struct rdma_cm_id* id) {
    struct rdma_cm_event* event = NULL;
    MUST(rdma_get_cm_event(id->channel, &event) == 0);
    printf("%s %d %s\n", rdma_event_str(event->event), event->status,
           id->verbs != NULL ? id->verbs->device->name : "-");
    rdma_ack_cm_event(event);
}

static void print_gids(struct ibv_context* context) {
    struct ibv_gid_entry entries[32];
    char name[IF_NAMESIZE];
    const ssize_t count = ibv_query_gid_table(context, entries, 32, 0);
    MUST(count >= 0);
    for (ssize_t i = 0; i < count; ++i)
        printf("type %u on %s\n", entries[i].gid_type, if_indextoname(entries[i].ndev_ifindex, name));
}

// It prints the events of an id and its device, until its input ends.
static void watch(const char* local) {
    struct rdma_cm_id* id = make_id();
    MUST(rdma_bind_addr(id, address(local, "7000")) == 0);
    puts("ready");
    struct pollfd watched[] = {{0, POLLIN}, {id->channel->fd, POLLIN}, {id->verbs->async_fd, POLLIN}};
    while (poll(watched, 3, -1) > 0 && watched[0].revents == 0) {
        if (watched[1].revents != 0) print_cm_event(id);
        if (watched[2].revents == 0) continue;
        struct ibv_async_event event;
        struct ibv_port_attr port;
        MUST(ibv_get_async_event(id->verbs, &event) == 0 &&
             ibv_query_port(id->verbs, event.element.port_num, &port) == 0);
        printf("%s: %s, %d GIDs\n", ibv_event_type_str(event.event_type), ibv_port_state_str(port.state),
               port.gid_tbl_len);
        ibv_ack_async_event(&event);
    }
}

// It keeps the port until its input ends.
static void hold_port(const char* local, const char* port, const char* option) {
    struct rdma_cm_id* id = make_id();
    int value = strcmp(option, "dual") != 0;
    const int name = strcmp(option, "reuse") == 0 ? RDMA_OPTION_ID_REUSEADDR : RDMA_OPTION_ID_AFONLY;
    if (strcmp(option, "-") != 0) MUST(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value) == 0);
    printf("bind: %s\n", strerror(rdma_bind_addr(id, address(local, port)) == 0 ? 0 : errno));
    while (getchar() != EOF) continue;
}

static void resolve(const char* from, const char* to) {
    struct rdma_cm_id* id = make_id();
    MUST(rdma_resolve_addr(id, address(from, "0"), address(to, "7000"), 300) == 0);
    print_cm_event(id);
}

// It connects a UC QP by hand, and sends one empty message.
static void send_by_hand(const char* gid, int flow_label) {
    struct ibv_context* context = open_first();
    struct ibv_pd* pd = ibv_alloc_pd(context);
    struct ibv_cq* cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UC};
    struct ibv_qp* qp = ibv_create_qp(pd, &init);
    MUST(qp != NULL);
    struct ibv_qp_attr attributes = {
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = 0x10002,
        .port_num = 1,
        .ah_attr = {.grh.flow_label = flow_label, .is_global = 1, .port_num = 1}};
    struct addrinfo* found = NULL;
    MUST(getaddrinfo(gid, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) == 0);
    memcpy(&attributes.ah_attr.grh.dgid, &((struct sockaddr_in6*)found->ai_addr)->sin6_addr, 16);
    freeaddrinfo(found);
    const int error = bring_to_rts(qp, attributes);
    printf("RTR: %s\n", strerror(error));
    struct ibv_send_wr* refused = NULL;
    MUST(error != 0 || ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &refused) == 0);
    MUST((ibv_destroy_qp(qp) | ibv_destroy_cq(cq) | ibv_dealloc_pd(pd) | ibv_close_device(context)) == 0);
}

static void list_matches(const char* pattern) {
    glob_t found;
    MUST(glob(pattern, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; ++i) puts(found.gl_pathv[i]);
}

static void open_without_environment(void) {
    clearenv();
    struct ibv_context* context = open_first();
    __be16 pkey = 0;
    MUST(ibv_query_pkey(context, 1, 0, &pkey) == 0);
    printf("%s %#x\n", context->device->name, pkey);
}

int main(int count, char** words) {
    setvbuf(stdout, NULL, _IOLBF, 0);
#define IS(name, arguments) (count == 2 + (arguments) && strcmp(words[1], name) == 0)
    if (IS("gids", 0)) return print_gids(open_first()), 0;
    if (IS("watch", 1)) return watch(words[2]), 0;
    if (IS("bind", 3)) return hold_port(words[2], words[3], words[4]), 0;
    if (IS("resolve", 2)) return resolve(words[2], words[3]), 0;
    if (IS("send", 2)) return send_by_hand(words[2], atoi(words[3])), 0;
    if (IS("glob", 1)) return list_matches(words[2]), 0;
    if (IS("clearenv", 0)) return open_without_environment(), 0;
    return 2;
}
