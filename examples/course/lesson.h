/* What the programs of docs/course share. Each plays both ends in turn, so every run gives the same trace. */
#ifndef EXAMPLES_COURSE_LESSON_H
#define EXAMPLES_COURSE_LESSON_H

#include "loopback.h"

enum { buffer_size = 4096 };

struct buffer {
    char* bytes;
    uint64_t iova; /* The address by which requests name its first byte. */
    uint32_t lkey;
    uint32_t rkey;
};

/* The buffer is zeroed, and open to the peer. A round iova is easier to follow in a trace than a real
 * address. */
struct buffer register_buffer(struct ibv_pd* pd, uint64_t iova);
struct ibv_sge part_of(struct buffer buffer, uint64_t offset, uint32_t length);
/* Counts the bytes that are no longer zero. */
int bytes_placed(struct buffer buffer);

void post_receive(struct ibv_qp* qp, uint64_t id, struct ibv_sge into);
/* Posts the request and those that are chained to it. */
void post(struct ibv_qp* qp, struct ibv_send_wr* request);
/* Posts a signaled Send. */
void post_send(struct ibv_qp* qp, uint64_t id, struct ibv_sge from);

/* Waits for that many completions at each end, prints them, and returns whether all succeeded. */
bool show_completions(struct connection connection, int at_client, int at_server);

#endif
