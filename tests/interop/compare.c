// Compares data for each opcode at each size, as a client of the probe's target. It uses plain verbs.
//
//     compare ADDRESS PORT SIZE...
#include <endian.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST = 20000, GUARD = 8, OPEN_REGION = 0, INVALIDATABLE_REGION = 5 };

// The target's private data.
struct description {
    char name_and_hash[16];
    struct {
        uint64_t address;
        uint32_t key, length;
    } regions[7];
};

static struct {
    char out[LARGEST + 2 * GUARD], in[LARGEST + 2 * GUARD], expected[LARGEST + 2 * GUARD];
} memory;
static struct rdma_cm_id* id;
static struct ibv_mr* mr;
static struct description target;

static void must(bool holds, const char* what, int size) {
    if (holds) return;
    fprintf(stderr, "%s failed at %d bytes\n", what, size);
    exit(1);
}

static void connect_to(const char* host, const char* port) {
    struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP}, *address;
    struct ibv_qp_init_attr wanted = {.cap = {4, 4, 1, 1, 0}, .sq_sig_all = 1};
    struct rdma_conn_param parameters = {.responder_resources = 1, .initiator_depth = 1};
    must(rdma_getaddrinfo(host, port, &hints, &address) == 0, "rdma_getaddrinfo", 0);
    must(rdma_create_ep(&id, address, NULL, &wanted) == 0, "rdma_create_ep", 0);
    rdma_freeaddrinfo(address);
    mr = ibv_reg_mr(id->pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    must(mr && rdma_connect(id, &parameters) == 0, "rdma_connect", 0);
    must(id->event->param.conn.private_data_len == sizeof target, "the private data", 0);
    memcpy(&target, id->event->param.conn.private_data, sizeof target);
}

static void hang_up(void) {
    rdma_disconnect(id);
    ibv_dereg_mr(mr);
    rdma_destroy_ep(id);
}

static void randomise(char* bytes, int size) {
    for (int i = 0; i < size; ++i) bytes[i] = (char)random();
}

static void perform(struct ibv_send_wr request, char* bytes, int size) {
    struct ibv_sge sge = {(uintptr_t)bytes, size, mr->lkey};
    struct ibv_send_wr* refused;
    struct ibv_wc done;
    request.sg_list = &sge;
    request.num_sge = 1;
    must(ibv_post_send(id->qp, &request, &refused) == 0, "posting", size);
    must(rdma_get_send_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "a completion", size);
}

// An empty request names key 0, as applications do.
static void transfer(enum ibv_wr_opcode opcode, char* bytes, int offset, int size) {
    const uint64_t address = be64toh(target.regions[OPEN_REGION].address) + offset;
    const uint32_t key = size == 0 ? 0 : be32toh(target.regions[OPEN_REGION].key);
    perform((struct ibv_send_wr){.opcode = opcode, .wr.rdma = {address, key}}, bytes, size);
}

// Each transfer is judged against transfers of another size, with guard bytes on both sides.
static void compare_write_and_read(uint16_t size) {
    const int whole = size + 2 * GUARD;
    // siw may answer an empty Read with the length of its previous response, so this one comes first.
    if (size == 0) transfer(IBV_WR_RDMA_READ, memory.in + GUARD, GUARD, size);
    randomise(memory.expected, whole);
    transfer(IBV_WR_RDMA_WRITE, memory.expected, 0, whole);
    randomise(memory.out, size);
    transfer(IBV_WR_RDMA_WRITE, memory.out, GUARD, size);
    transfer(IBV_WR_RDMA_READ, memory.in, 0, whole);
    memcpy(memory.expected + GUARD, memory.out, size);
    must(memcmp(memory.in, memory.expected, whole) == 0, "Write", size);
    if (size == 0) return;

    randomise(memory.in + GUARD, size);
    transfer(IBV_WR_RDMA_READ, memory.in + GUARD, GUARD, size);
    must(memcmp(memory.in, memory.expected, whole) == 0, "Read", size);
}

// The target echoes a Send.
static void compare_send(struct ibv_send_wr request, int size) {
    struct ibv_wc done;
    randomise(memory.out, size);
    must(rdma_post_recv(id, NULL, memory.in, LARGEST, mr) == 0, "posting a receive", size);
    perform(request, memory.out, size);
    must(rdma_get_recv_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "a receive", size);
    must((int)done.byte_len == size && memcmp(memory.in, memory.out, size) == 0, "Send", size);
}

int main(int count, char** arguments) {
    for (int i = 3; i < count; ++i) {
        const int size = atoi(arguments[i]);
        must(size >= 0 && size <= LARGEST, "the choice of size", size);
        // The target has one key for each connection to invalidate.
        connect_to(arguments[1], arguments[2]);
        compare_write_and_read((uint16_t)size);
        compare_send((struct ibv_send_wr){.opcode = IBV_WR_SEND}, size);
        compare_send((struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SOLICITED}, size);
        // siw's library takes the key from the wrong member, so both have it.
        const uint32_t key = be32toh(target.regions[INVALIDATABLE_REGION].key);
        compare_send(
            (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key, .wr.rdma.rkey = key},
            size);
        hang_up();
        printf("%d bytes agree\n", size);
    }
    return 0;
}
