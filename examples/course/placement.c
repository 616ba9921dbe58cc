/* Lesson 4: the same 3000 bytes travel by Send, and then by Write. */
#include <stdio.h>
#include <string.h>

#include "lesson.h"

enum { length = 3000 };

int main(void) {
    struct ibv_pd* pd = open_device();
    const struct buffer source = register_buffer(pd, 0x10000);
    const struct buffer inbox = register_buffer(pd, 0x20000);
    const struct buffer target = register_buffer(pd, 0x30000);
    const struct connection connection = connect_to_self(pd, NULL);
    memset(source.bytes, 'x', length);
    struct ibv_sge data = part_of(source, 0, length);

    /* The server chooses where a Send goes. */
    post_receive(connection.server, 1, part_of(inbox, 0, buffer_size));
    post_send(connection.client, 2, data);
    show_completions(connection, 1, 1);

    /* The client chooses where a Write goes, and an empty Send tells the server that it has arrived. */
    post_receive(connection.server, 3, part_of(inbox, 0, 0));
    struct ibv_send_wr done = {.wr_id = 5, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr write = {.wr_id = 4,
                                .next = &done,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .sg_list = &data,
                                .num_sge = 1,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {target.iova, target.rkey}};
    post(connection.client, &write);
    show_completions(connection, 2, 1);
    printf("%d bytes were placed by Send, and %d by Write\n", bytes_placed(inbox), bytes_placed(target));
    return 0;
}
