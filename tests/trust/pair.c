// scenarios ADDRESS PORT NAME [VARIANT]: runs one scenario, and prints "done" if it held.
#include "pair.h"

#include <fcntl.h>
#include <sys/mman.h>

struct rdma_event_channel* events;
struct ibv_comp_channel* completions;
struct ibv_pd* pd;
struct rdma_cm_id* listener;
const char* variant = "";

static struct sockaddr_in address;

static struct rdma_cm_event next_event(void) {
    for (;;) {
        struct rdma_cm_event* event = NULL;
        if (rdma_get_cm_event(events, &event) != 0) {
            REQUIRE(errno == EINTR);
            continue;
        }
        const struct rdma_cm_event copy = *event;
        rdma_ack_cm_event(event);
        if (copy.event != RDMA_CM_EVENT_TIMEWAIT_EXIT) return copy;
    }
}

void await_event(enum rdma_cm_event_type type) { REQUIRE(next_event().event == type); }

static bool equip(struct end* end) {
    void* buffer = mmap(NULL, buffer_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) return false;
    if ((end->region = ibv_reg_mr(pd, buffer, buffer_size, all_access | IBV_ACCESS_MW_BIND)) == NULL)
        return false;
    if ((end->cq = ibv_create_cq(pd->context, 128, NULL, completions, 0)) == NULL) return false;
    struct ibv_qp_init_attr shape = {
        .send_cq = end->cq, .recv_cq = end->cq, .cap = {64, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    return rdma_create_qp(end->id, pd, &shape) == 0;
}

static void destroy_end(struct end* end) {
    if (end->id != NULL && end->id->qp != NULL) rdma_destroy_qp(end->id);
    if (end->id != NULL) REQUIRE(rdma_destroy_id(end->id) == 0);
    if (end->cq != NULL) REQUIRE(ibv_destroy_cq(end->cq) == 0);
    if (end->region == NULL) return;
    void* buffer = end->region->addr;
    REQUIRE(ibv_dereg_mr(end->region) == 0 && munmap(buffer, buffer_size) == 0);
}

void destroy_pair(struct pair* pair) {
    destroy_end(&pair->client);
    destroy_end(&pair->server);
}

static bool step(struct pair* pair, int* established) {
    const struct grant nothing = {0};
    struct rdma_conn_param parameters = parameters_with(&nothing);
    parameters.private_data_len = 5;  // This length needs padding.
    const struct rdma_cm_event event = next_event();
    switch (event.event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            REQUIRE(event.id->route.num_paths == 0);  // librdmacm would leak them.
            return rdma_resolve_route(event.id, 1000) == 0;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            return equip(&pair->client) && rdma_connect(event.id, &parameters) == 0;
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            pair->server.id = event.id;
            return equip(&pair->server) && rdma_accept(event.id, &parameters) == 0;
        case RDMA_CM_EVENT_ESTABLISHED: return ++*established;
        default: errno = -event.status; return false;
    }
}

bool try_to_connect(struct pair* pair) {
    *pair = (struct pair){0};
    bool is_well = rdma_create_id(events, &pair->client.id, NULL, RDMA_PS_TCP) == 0 &&
                   rdma_resolve_addr(pair->client.id, NULL, (struct sockaddr*)&address, 1000) == 0;
    for (int established = 0; is_well && established != 2;) is_well = step(pair, &established);
    const int error = errno;
    if (!is_well) destroy_pair(pair);
    errno = error;
    return is_well;
}

struct pair connect_pair(void) {
    struct pair pair;
    REQUIRE(try_to_connect(&pair));
    return pair;
}

struct ibv_sge whole(const struct ibv_mr* region) {
    return (struct ibv_sge){(uintptr_t)region->addr, (uint32_t)region->length, region->lkey};
}

struct grant grant_of(const struct ibv_mr* region) {
    return (struct grant){(uintptr_t)region->addr, region->rkey};
}

struct ibv_wc next_completion(const struct end* end) {
    for (struct ibv_wc completion;;) {
        REQUIRE(ibv_req_notify_cq(end->cq, 0) == 0);
        if (ibv_poll_cq(end->cq, 1, &completion) == 1) return completion;
        struct ibv_cq* which = NULL;
        void* unused = NULL;
        if (ibv_get_cq_event(completions, &which, &unused) == 0) {
            ibv_ack_cq_events(which, 1);
        } else {
            REQUIRE(errno == EINTR);
        }
    }
}

void drain_completion_events(void) {
    struct ibv_cq* which = NULL;
    void* unused = NULL;
    REQUIRE(fcntl(completions->fd, F_SETFL, O_NONBLOCK) == 0);
    while (ibv_get_cq_event(completions, &which, &unused) == 0) ibv_ack_cq_events(which, 1);
    REQUIRE(errno == EAGAIN && fcntl(completions->fd, F_SETFL, 0) == 0);
}

void transfer(const struct pair* pair) {
    static uint64_t seed;
    struct ibv_sge local = whole(pair->client.region);
    local.length = 300001;  // This length needs padding.
    fill(pair->client.region->addr, local.length, ++seed);
    post(pair->client.id->qp, IBV_WR_RDMA_WRITE, 0, local, grant_of(pair->server.region));
    REQUIRE(next_completion(&pair->client).status == IBV_WC_SUCCESS);
    memset(pair->client.region->addr, 0, local.length);
    post(pair->client.id->qp, IBV_WR_RDMA_READ, 0, local, grant_of(pair->server.region));
    REQUIRE(next_completion(&pair->client).status == IBV_WC_SUCCESS);
    REQUIRE(holds(pair->client.region->addr, local.length, seed));
}

void await_sleep(const _Atomic pid_t* thread) {
    for (char state = 'R'; state != 'S'; usleep(1000)) {
        if (*thread == 0) continue;
        char path[64];
        snprintf(path, sizeof path, "/proc/self/task/%d/stat", *thread);
        FILE* file = fopen(path, "r");
        REQUIRE(file != NULL && fscanf(file, "%*d %*s %c", &state) == 1);
        fclose(file);
    }
}

static const struct scenario* find(const char* name) {
    const struct scenario* lists[] = {process_scenarios,   descriptor_scenarios,  memory_scenarios,
                                      data_path_scenarios, inheritance_scenarios, release_scenarios,
                                      heap_scenarios};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; ++i) {
        for (const struct scenario* each = lists[i]; each->name != NULL; ++each) {
            if (strcmp(each->name, name) == 0) return each;
        }
    }
    return NULL;
}

int main(int count, char** words) {
    REQUIRE((count == 4 || count == 5) && find(words[3]) != NULL);
    address = parse_address(words[1], words[2]);
    if (count == 5) variant = words[4];
    struct ibv_context* device = open_device();
    REQUIRE((events = rdma_create_event_channel()) != NULL);
    REQUIRE((completions = ibv_create_comp_channel(device)) != NULL && (pd = ibv_alloc_pd(device)) != NULL);
    REQUIRE(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) == 0);
    REQUIRE(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0 && rdma_listen(listener, 1) == 0);
    find(words[3])->run();
    puts("done");
    return 0;
}
