/* Lesson 8: three Writes share one completion, and then a Send succeeds although the server refuses it. */
#include "lesson.h"

enum { count = 3, length = 8 };

int main(void) {
    struct ibv_pd* pd = open_device();
    const struct buffer at_client = register_buffer(pd, 0x10000);
    const struct buffer at_server = register_buffer(pd, 0x20000);
    const struct connection connection = connect_to_self(pd, NULL);
    struct ibv_sge data = part_of(at_client, 0, length);

    struct ibv_send_wr writes[count];
    for (size_t i = 0; i < count; ++i) {
        const bool is_last = i + 1 == count;
        writes[i] = (struct ibv_send_wr){.wr_id = i + 1,
                                         .next = is_last ? NULL : &writes[i + 1],
                                         .opcode = IBV_WR_RDMA_WRITE,
                                         .sg_list = &data,
                                         .num_sge = 1,
                                         .send_flags = is_last ? IBV_SEND_SIGNALED : 0,
                                         .wr.rdma = {at_server.iova + i * length, at_server.rkey}};
    }
    post(connection.client, writes);
    show_completions(connection, 1, 0);

    /* The client is ready for an answer, but the server has posted no receive for the question. */
    post_receive(connection.client, 4, part_of(at_client, length, length));
    post_send(connection.client, 5, data);
    show_completions(connection, 2, 0);
    return 0;
}
