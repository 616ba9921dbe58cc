/* Lesson 7: the client lends a buffer to the server for one I/O, as a storage protocol does. */
#include <infiniband/weftdv.h>
#include <stdio.h>
#include <string.h>

#include "lesson.h"

enum { block_size = 512 };

struct command {
    uint64_t iova;
    uint32_t key;
    uint32_t length;
};

/* The client registers its block under `key`, and tells the server where to put the data. */
static void lend(struct connection connection, struct ibv_mr* mr, uint32_t key, char* block,
                 struct buffer outbox) {
    const struct command command = {.iova = 0, .key = key, .length = block_size};
    memcpy(outbox.bytes, &command, sizeof command);
    struct ibv_sge text = part_of(outbox, 0, sizeof command);
    struct ibv_send_wr send = {
        .wr_id = 4, .opcode = IBV_WR_SEND, .sg_list = &text, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};

    struct weftdv_fastreg registration;
    const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED;
    weftdv_fastreg_init_va(&registration, mr, key, access, block, block_size);
    registration.wr.wr_id = 3;
    registration.wr.next = &send;
    post(connection.client, &registration.wr);
    show_completions(connection, 1, 1);
}

/* The server writes the data, and gives the buffer back with its answer. */
static void serve(struct connection connection, struct command command, struct buffer disk) {
    struct ibv_sge data = part_of(disk, 0, command.length);
    struct ibv_send_wr answer = {.wr_id = 6,
                                 .opcode = IBV_WR_SEND_WITH_INV,
                                 .invalidate_rkey = command.key,
                                 .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr write = {.wr_id = 5,
                                .next = &answer,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .sg_list = &data,
                                .num_sge = 1,
                                .wr.rdma = {command.iova, command.key}};
    post(connection.server, &write);
    show_completions(connection, 1, 1);
}

int main(void) {
    struct ibv_pd* pd = open_device();
    const struct buffer outbox = register_buffer(pd, 0x10000);
    const struct buffer inbox = register_buffer(pd, 0x20000);
    const struct buffer disk = register_buffer(pd, 0x30000);
    struct ibv_mr* mr = weftdv_alloc_mr(pd, 1);
    CHECK(mr != NULL);
    char* block = map_memory(block_size);
    const struct connection connection = connect_to_self(pd, NULL);
    memcpy(disk.bytes, "sector 0", sizeof "sector 0");

    struct command command;
    post_receive(connection.server, 1, part_of(inbox, 0, sizeof command));
    post_receive(connection.client, 2, part_of(outbox, 0, 0));
    lend(connection, mr, ibv_inc_rkey(mr->rkey), block, outbox);
    memcpy(&command, inbox.bytes, sizeof command);
    serve(connection, command, disk);
    printf("the client has \"%s\"\n", block);
    return 0;
}
