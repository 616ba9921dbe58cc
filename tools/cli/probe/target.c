// The far end of `weft probe`, for what rping cannot show: rights, invalidation, atomics and more.
// It uses plain verbs, so it runs on any iWARP device.
//
//     cc -O2 -o target target.c -lrdmacm -libverbs && ./target [PORT [ADDRESS]]
//
// It plays rping's server, one connection at a time. It also describes its regions in its private data,
// echoes every Send that is not of rping's size, and follows a script that the probe's private data may name.
#include <endian.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum script { USUAL, REJECT, NO_RECEIVES, SPEAK_FIRST, MANY_READS };
enum region { OPEN, READ_ONLY, WRITE_ONLY, OTHER_PD, REVOKED, INVALIDATABLE, ATOMIC, REGIONS };
enum {
    PING_SIZE = 65535,
    REGION_SIZE = 4096,
    RECEIVE_SIZE = 20000,
    RECEIVES = 4,
    READS = 4,
    QUEUE_DEPTH = 32
};
// A request's id is the buffer to receive into once it has completed, or one of these.
enum { NOTHING_FOLLOWS = RECEIVES, GO_AHEAD_FOLLOWS };

static const char name[12] = {'w', 'e', 'f', 't', '-', 't', 'a', 'r', 'g', 'e', 't', '1'};

// rping's Send, in network order.
struct advert {
    uint64_t address;
    uint32_t key;
    uint32_t length;
};

struct description {
    char name[sizeof name];
    uint32_t hash;  // A hash of the probe's private data.
    struct advert regions[REGIONS];
};

// The memory outlives a connection, so that the probe can come back to see what a refused Write did.
static _Alignas(4096) char memory[REGIONS][PING_SIZE + 1];
static char buffers[RECEIVES + 1][RECEIVE_SIZE];  // The last holds rping's go-ahead.

static struct connection {
    struct rdma_cm_id* id;
    struct ibv_pd *pd, *other_pd;
    struct ibv_comp_channel* channel;
    struct ibv_cq* cq;
    struct ibv_mr *regions[REGIONS], *buffers;
    struct ibv_mw* window;
    uint32_t window_key;
    enum script script;
    bool write_is_next;
} current;

static void must(bool succeeded, const char* what) {
    if (succeeded) return;
    perror(what);
    exit(1);
}

// Posting fails once the probe has broken the connection, which is no concern of ours.
static void post(struct ibv_send_wr request) {
    struct ibv_send_wr* refused;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_post_send(current.id->qp, &request, &refused);
}

static void post_receive(uint64_t buffer) {
    struct ibv_sge sge = {(uintptr_t)buffers[buffer], RECEIVE_SIZE, current.buffers->lkey};
    struct ibv_recv_wr request = {.wr_id = buffer, .sg_list = &sge, .num_sge = 1}, *refused;
    ibv_post_recv(current.id->qp, &request, &refused);
}

static void post_send(uint64_t buffer, uint32_t length) {
    struct ibv_sge sge = {(uintptr_t)buffers[buffer], length, current.buffers->lkey};
    post((struct ibv_send_wr){
        .wr_id = buffer, .sg_list = &sge, .num_sge = length != 0, .opcode = IBV_WR_SEND});
}

static void post_transfer(enum ibv_wr_opcode opcode, struct advert remote, uint32_t length, uint64_t id) {
    struct ibv_sge sge = {(uintptr_t)memory[OPEN], length, current.regions[OPEN]->lkey};
    post((struct ibv_send_wr){.wr_id = id,
                              .sg_list = &sge,
                              .num_sge = 1,
                              .opcode = opcode,
                              .wr.rdma = {be64toh(remote.address), be32toh(remote.key)}});
}

static void play_rping(struct advert remote) {
    if (current.write_is_next) {
        post_transfer(IBV_WR_RDMA_WRITE, remote, strnlen(memory[OPEN], PING_SIZE - 1) + 1, GO_AHEAD_FOLLOWS);
    } else {
        const uint32_t length = be32toh(remote.length) < PING_SIZE ? be32toh(remote.length) : PING_SIZE;
        for (int i = 1; current.script == MANY_READS && i < READS; ++i) {
            post_transfer(IBV_WR_RDMA_READ, remote, length, NOTHING_FOLLOWS);
        }
        post_transfer(IBV_WR_RDMA_READ, remote, length, GO_AHEAD_FOLLOWS);
    }
    current.write_is_next = !current.write_is_next;
}

// Requests are carried out in order, so the window is there by the time that our first answer arrives.
static void bind_window(void) {
    const struct ibv_mw_bind_info range = {current.regions[INVALIDATABLE], (uintptr_t)memory[INVALIDATABLE],
                                           REGION_SIZE, IBV_ACCESS_REMOTE_READ};
    post((struct ibv_send_wr){.wr_id = NOTHING_FOLLOWS,
                              .opcode = IBV_WR_BIND_MW,
                              .bind_mw = {current.window, current.window_key, range}});
    current.window_key = 0;
}

static void on_completion(const struct ibv_wc* done) {
    if (done->status != IBV_WC_SUCCESS || done->wr_id == NOTHING_FOLLOWS) return;
    if (current.window_key) bind_window();
    if (done->wr_id == GO_AHEAD_FOLLOWS) {
        post_send(RECEIVES, sizeof(struct advert));
    } else if (!(done->opcode & IBV_WC_RECV)) {
        post_receive(done->wr_id);
    } else if (done->wc_flags & IBV_WC_WITH_IMM) {
        memcpy(buffers[done->wr_id], &done->imm_data, sizeof done->imm_data);
        post_send(done->wr_id, sizeof done->imm_data);
    } else if (done->byte_len != sizeof(struct advert)) {
        post_send(done->wr_id, done->byte_len);
    } else {
        struct advert remote;
        memcpy(&remote, buffers[done->wr_id], sizeof remote);
        post_receive(done->wr_id);
        play_rping(remote);
    }
}

static void drain_completions(void) {
    struct ibv_cq* cq;
    void* context;
    if (ibv_get_cq_event(current.channel, &cq, &context) != 0) return;
    ibv_ack_cq_events(cq, 1);
    ibv_req_notify_cq(cq, 0);
    for (struct ibv_wc done; ibv_poll_cq(cq, 1, &done) == 1;) on_completion(&done);
}

// A region that the device will not register is described with a length of 0.
static void register_regions(struct description* description, bool has_atomics) {
    enum { LOCAL = IBV_ACCESS_LOCAL_WRITE, BOTH = LOCAL | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };
    const int rights[REGIONS] = {
        [OPEN] = BOTH,
        [READ_ONLY] = IBV_ACCESS_REMOTE_READ,
        [WRITE_ONLY] = LOCAL | IBV_ACCESS_REMOTE_WRITE,
        [OTHER_PD] = BOTH,
        [REVOKED] = BOTH,
        [INVALIDATABLE] = BOTH | (current.window ? IBV_ACCESS_MW_BIND : 0),
        [ATOMIC] = LOCAL | IBV_ACCESS_REMOTE_ATOMIC,
    };
    for (int i = 0; i < REGIONS; ++i) {
        if (i == ATOMIC && !has_atomics) continue;
        const uint32_t length = i == OPEN ? PING_SIZE : REGION_SIZE;
        struct ibv_mr* mr =
            ibv_reg_mr(i == OTHER_PD ? current.other_pd : current.pd, memory[i], length, rights[i]);
        if (!mr) continue;
        const uint32_t key = i == INVALIDATABLE && current.window ? current.window_key : mr->rkey;
        description->regions[i] =
            (struct advert){htobe64((uintptr_t)memory[i]), htobe32(key), htobe32(length)};
        current.regions[i] = mr;
    }
    current.buffers = ibv_reg_mr(current.pd, buffers, sizeof buffers, LOCAL);
    must(current.buffers && current.regions[OPEN], "ibv_reg_mr");
    if (current.regions[REVOKED]) ibv_dereg_mr(current.regions[REVOKED]);
    current.regions[REVOKED] = NULL;
    memset(memory[ATOMIC], 0, REGION_SIZE);
}

static void create_queues(void) {
    struct ibv_context* device = current.id->verbs;
    must((current.pd = ibv_alloc_pd(device)) && (current.other_pd = ibv_alloc_pd(device)), "ibv_alloc_pd");
    must((current.channel = ibv_create_comp_channel(device)), "ibv_create_comp_channel");
    fcntl(current.channel->fd, F_SETFL, O_NONBLOCK);
    must((current.cq = ibv_create_cq(device, 2 * QUEUE_DEPTH, NULL, current.channel, 0)), "ibv_create_cq");
    ibv_req_notify_cq(current.cq, 0);
    struct ibv_qp_init_attr wanted = {.send_cq = current.cq,
                                      .recv_cq = current.cq,
                                      .cap = {QUEUE_DEPTH, RECEIVES, 1, 1, 0},
                                      .qp_type = IBV_QPT_RC};
    must(rdma_create_qp(current.id, current.pd, &wanted) == 0, "rdma_create_qp");
}

static void end_connection(void) {
    if (!current.id) return;
    rdma_disconnect(current.id);
    if (current.window) ibv_dealloc_mw(current.window);
    rdma_destroy_qp(current.id);
    for (int i = 0; i < REGIONS; ++i) {
        if (current.regions[i]) ibv_dereg_mr(current.regions[i]);
    }
    ibv_dereg_mr(current.buffers);
    ibv_destroy_cq(current.cq);
    ibv_destroy_comp_channel(current.channel);
    ibv_dealloc_pd(current.pd);
    ibv_dealloc_pd(current.other_pd);
    rdma_destroy_id(current.id);
    current = (struct connection){0};
}

// In revision 1 the peer states no depth.
static uint8_t depth_for(int asked, int limit) { return asked == 0 ? 1 : asked < limit ? asked : limit; }

static void begin_connection(struct rdma_cm_id* id, const struct rdma_conn_param* request) {
    const uint8_t* data = request->private_data;
    const bool scripted = request->private_data_len > sizeof name && memcmp(data, name, sizeof name) == 0;
    const enum script script = scripted ? data[sizeof name] : USUAL;
    struct description description = {0};
    uint32_t hash = 0;
    for (int i = 0; i < request->private_data_len; ++i) hash = hash * 31 + data[i] + 1;
    memcpy(description.name, name, sizeof name);
    description.hash = htobe32(hash);
    if (script == REJECT) {
        rdma_reject(id, &description, sizeof description);
        rdma_destroy_id(id);
        return;
    }

    struct ibv_device_attr device;
    must(ibv_query_device(id->verbs, &device) == 0, "ibv_query_device");
    current = (struct connection){.id = id, .script = script};
    create_queues();
    if (device.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) {
        current.window = ibv_alloc_mw(current.pd, IBV_MW_TYPE_2);
        if (current.window) current.window_key = ibv_inc_rkey(current.window->rkey);
    }
    register_regions(&description, device.atomic_cap != IBV_ATOMIC_NONE);
    for (int i = 0; script != NO_RECEIVES && i < RECEIVES; ++i) post_receive(i);
    struct rdma_conn_param reply = {
        .private_data = &description,
        .private_data_len = sizeof description,
        .responder_resources = depth_for(request->responder_resources, device.max_qp_rd_atom),
        .initiator_depth = depth_for(request->initiator_depth, device.max_qp_init_rd_atom)};
    if (rdma_accept(id, &reply) != 0) end_connection();
}

static void handle_event(struct rdma_event_channel* events) {
    struct rdma_cm_event* lent;
    if (rdma_get_cm_event(events, &lent) != 0) return;
    // An id cannot be destroyed before its event is acknowledged, which frees the event.
    struct rdma_cm_event event = *lent;
    uint8_t private_data[256];
    if (event.param.conn.private_data_len) {
        memcpy(private_data, event.param.conn.private_data, event.param.conn.private_data_len);
    }
    event.param.conn.private_data = private_data;
    rdma_ack_cm_event(lent);

    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        end_connection();
        begin_connection(event.id, &event.param.conn);
    } else if (event.id == current.id && event.event != RDMA_CM_EVENT_ESTABLISHED) {
        end_connection();
    } else if (event.id == current.id && current.script == SPEAK_FIRST) {
        post_send(RECEIVES, sizeof(struct advert));
    }
}

int main(int count, char** arguments) {
    const char* port = count > 1 ? arguments[1] : "7174";
    const char* host = count > 2 ? arguments[2] : "0.0.0.0";
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo* address;
    if (count > 3 || atoi(port) < 1 || atoi(port) > 65535 || getaddrinfo(host, port, &hints, &address) != 0) {
        fprintf(stderr, "usage: %s [PORT [ADDRESS]]; the defaults are 7174 and 0.0.0.0\n", arguments[0]);
        return 2;
    }
    struct rdma_event_channel* events = rdma_create_event_channel();
    struct rdma_cm_id* listener;
    must(events, "rdma_create_event_channel");
    fcntl(events->fd, F_SETFL, O_NONBLOCK);
    must(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
    must(rdma_bind_addr(listener, address->ai_addr) == 0, "rdma_bind_addr");
    must(rdma_listen(listener, 8) == 0, "rdma_listen");
    freeaddrinfo(address);

    for (;;) {
        struct pollfd watched[] = {{events->fd, POLLIN, 0},
                                   {current.id ? current.channel->fd : -1, POLLIN, 0}};
        poll(watched, 2, -1);
        if (watched[1].revents) drain_completions();
        if (watched[0].revents) handle_event(events);
    }
}
