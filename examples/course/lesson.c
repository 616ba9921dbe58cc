#include "lesson.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

enum { most_completions = 64 };

struct buffer register_buffer(struct ibv_pd* pd, uint64_t iova) {
    char* bytes = map_memory(buffer_size);
    struct ibv_mr* mr = ibv_reg_mr_iova(pd, bytes, buffer_size, iova, ALL_RIGHTS);
    CHECK(mr != NULL);
    return (struct buffer){bytes, iova, mr->lkey, mr->rkey};
}

struct ibv_sge part_of(struct buffer buffer, uint64_t offset, uint32_t length) {
    return (struct ibv_sge){buffer.iova + offset, length, buffer.lkey};
}

int bytes_placed(struct buffer buffer) {
    int count = 0;
    for (int i = 0; i < buffer_size; ++i) count += buffer.bytes[i] != 0;
    return count;
}

void post_receive(struct ibv_qp* qp, uint64_t id, struct ibv_sge into) {
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &into, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    CHECK(ibv_post_recv(qp, &request, &refused) == 0);
}

void post(struct ibv_qp* qp, struct ibv_send_wr* request) {
    struct ibv_send_wr* refused = NULL;
    CHECK(ibv_post_send(qp, request, &refused) == 0);
}

void post_send(struct ibv_qp* qp, uint64_t id, struct ibv_sge from) {
    struct ibv_send_wr request = {
        .wr_id = id, .opcode = IBV_WR_SEND, .sg_list = &from, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};
    post(qp, &request);
}

static void wait_until_broken(struct ibv_qp* qp) {
    struct ibv_qp_attr attributes = {0};
    struct ibv_qp_init_attr init;
    while (attributes.qp_state != IBV_QPS_ERR) {
        sched_yield();
        CHECK(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &init) == 0);
    }
}

static void print_completion(const char* end, const struct ibv_wc* completion) {
    printf("%s: request %" PRIu64 ": %s", end, completion->wr_id, ibv_wc_status_str(completion->status));
    /* After an error, the other fields mean nothing. */
    if (completion->status == IBV_WC_SUCCESS) {
        if (completion->opcode == IBV_WC_RECV) printf(", %u bytes received", completion->byte_len);
        if (completion->wc_flags & IBV_WC_WITH_INV)
            printf(", key %#x invalidated", completion->invalidated_rkey);
    }
    putchar('\n');
}

bool show_completions(struct connection connection, int at_client, int at_server) {
    struct ibv_wc completions[most_completions];
    const int count = at_client + at_server;
    CHECK(count <= most_completions);
    bool all_succeeded = true;
    for (int i = 0; i < count; ++i) {
        completions[i] =
            wait_for_completion((i < at_client ? connection.client : connection.server)->send_cq);
        if (completions[i].status != IBV_WC_SUCCESS) all_succeeded = false;
    }
    /* An error at one end reaches the other a moment later. Let the trace and the log have all of it. */
    if (!all_succeeded) {
        wait_until_broken(connection.client);
        wait_until_broken(connection.server);
    }
    for (int i = 0; i < count; ++i) print_completion(i < at_client ? "client" : "server", &completions[i]);
    return all_succeeded;
}
