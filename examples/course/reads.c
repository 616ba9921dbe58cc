/* Lesson 5: the client posts four Reads at once. The server's program does nothing. */
#include <stdio.h>
#include <string.h>

#include "lesson.h"

enum { count = 4, length = 4 };

int main(void) {
    struct ibv_pd* pd = open_device();
    const struct buffer sink = register_buffer(pd, 0x10000);
    const struct buffer source = register_buffer(pd, 0x20000);
    const struct connection connection = connect_to_self(pd, NULL);
    memcpy(source.bytes, "one two six ten", sizeof "one two six ten");

    struct ibv_sge parts[count];
    struct ibv_send_wr requests[count];
    for (size_t i = 0; i < count; ++i) {
        parts[i] = part_of(sink, i * length, length);
        requests[i] = (struct ibv_send_wr){.wr_id = i + 1,
                                           .next = i + 1 < count ? &requests[i + 1] : NULL,
                                           .opcode = IBV_WR_RDMA_READ,
                                           .sg_list = &parts[i],
                                           .num_sge = 1,
                                           .send_flags = IBV_SEND_SIGNALED,
                                           .wr.rdma = {source.iova + i * length, source.rkey}};
    }
    post(connection.client, requests);
    show_completions(connection, count, 0);
    printf("the client has \"%s\"\n", sink.bytes);
    return 0;
}
