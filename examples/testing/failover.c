/* Copies memory from node1 to node0, and moves to the second rail if the first fails.
 *
 *     weft cluster -n 2 --rails 2 --set link.rate=50Mbit failover
 *     weft ctl node1 port down weft0
 */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../loopback.h"

enum { rails = 2, chunk_size = 1 << 20, chunks = 64, total_size = chunks * chunk_size, most_tries = 500 };

struct grant {
    uint64_t address;
    uint32_t key;
};

struct rail {
    struct rdma_cm_id* id;
    struct ibv_mr* region;
    struct grant peer;
};

static const struct ibv_qp_init_attr queues = {
    .cap = {.max_send_wr = 2, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}, .qp_type = IBV_QPT_RC};

static char byte_at(size_t offset) { return (char)(offset % 251 + 1); }

static struct rdma_cm_id* open_endpoint(int rail, int flags) {
    const char* names[rails] = {"node0-rail0", "node0-rail1"};
    const struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo* address = NULL;
    struct ibv_qp_init_attr init = queues;
    struct rdma_cm_id* id = NULL;
    CHECK(rdma_getaddrinfo(names[rail], "7471", &hints, &address) == 0);
    CHECK(rdma_create_ep(&id, address, NULL, &init) == 0);
    rdma_freeaddrinfo(address);
    return id;
}

/* Each rail has a device of its own, so the memory is registered once for each. */
static struct ibv_mr* register_on(const struct rdma_cm_id* id, char* memory) {
    struct ibv_mr* region = ibv_reg_mr(id->pd, memory, total_size, ALL_RIGHTS);
    CHECK(region != NULL);
    return region;
}

static int receive(char* memory) {
    struct rdma_cm_id* ids[rails];
    for (int rail = 0; rail < rails; ++rail) {
        struct rdma_cm_id* listener = open_endpoint(rail, RAI_PASSIVE);
        CHECK(rdma_listen(listener, 1) == 0 && rdma_get_request(listener, &ids[rail]) == 0);
        const struct grant grant = {(uintptr_t)memory, register_on(ids[rail], memory)->rkey};
        struct rdma_conn_param terms = {
            .private_data = &grant, .private_data_len = sizeof grant, .responder_resources = 1};
        CHECK(rdma_post_recvv(ids[rail], NULL, NULL, 0) == 0 && rdma_accept(ids[rail], &terms) == 0);
    }
    /* An empty Send on either rail says that all is there. */
    for (int rail = 0;; rail = (rail + 1) % rails) {
        struct ibv_wc done;
        if (ibv_poll_cq(ids[rail]->recv_cq, 1, &done) == 1 && done.status == IBV_WC_SUCCESS) break;
        usleep(1000);
    }
    size_t wrong = 0;
    for (size_t i = 0; i < total_size; ++i) wrong += memory[i] != byte_at(i);
    printf("%zu of %d bytes are wrong\n", wrong, total_size);
    return wrong != 0;
}

/* node0 may not be listening yet. */
static struct rail connect_on(int rail, char* memory) {
    for (int tries = 0;; ++tries, usleep(20000)) {
        CHECK(tries < most_tries);
        struct rdma_cm_id* id = open_endpoint(rail, 0);
        uint8_t timeout = 14; /* RoCE then gives up after 8 tries of 67 ms. */
        CHECK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout) == 0);
        if (rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 1, .retry_count = 7}) == 0) {
            struct rail connected = {.id = id, .region = register_on(id, memory)};
            memcpy(&connected.peer, id->event->param.conn.private_data, sizeof connected.peer);
            return connected;
        }
        rdma_destroy_ep(id);
    }
}

/* On iWARP a Write completes before it has arrived. The Read behind it completes only afterwards. */
static enum ibv_wc_status write_chunk(const struct rail* rail, char* memory, size_t offset) {
    const uint64_t there = rail->peer.address + offset;
    struct ibv_wc done;
    CHECK(rdma_post_write(rail->id, NULL, memory + offset, chunk_size, rail->region, 0, there,
                          rail->peer.key) == 0);
    CHECK(rdma_post_readv(rail->id, NULL, NULL, 0, IBV_SEND_SIGNALED, there, rail->peer.key) == 0);
    CHECK(rdma_get_send_comp(rail->id, &done) == 1);
    return done.status;
}

static int send_all(char* memory) {
    for (size_t i = 0; i < total_size; ++i) memory[i] = byte_at(i);
    const struct rail first = connect_on(0, memory);
    const struct rail second = connect_on(1, memory);
    const struct rail* rail = &first;
    for (size_t chunk = 0; chunk < chunks;) {
        const enum ibv_wc_status status = write_chunk(rail, memory, chunk * chunk_size);
        if (status == IBV_WC_SUCCESS) {
            if (chunk++ % 16 == 0) printf("chunk %zu went over rail %d\n", chunk, rail == &second);
        } else {
            printf("chunk %zu failed: %s\n", chunk + 1, ibv_wc_status_str(status));
            CHECK(rail == &first);
            rail = &second;
        }
    }
    struct ibv_wc done;
    CHECK(rdma_post_sendv(rail->id, NULL, NULL, 0, IBV_SEND_SIGNALED) == 0);
    CHECK(rdma_get_send_comp(rail->id, &done) == 1 && done.status == IBV_WC_SUCCESS);
    return 0;
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char* rank = getenv("WEFT_RANK");
    if (rank == NULL) return fputs("start this program with `weft cluster -n 2 --rails 2`\n", stderr), 1;
    char* memory = map_memory(total_size);
    return strcmp(rank, "0") == 0 ? receive(memory) : send_all(memory);
}
