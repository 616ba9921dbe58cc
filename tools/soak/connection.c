#include "connection.h"

#include <stdlib.h>

enum { number_shift = 48 };

static uint64_t seeds = 1;

static uint64_t next_id(struct account* account) {
    return (uint64_t)account->posted++ << number_shift | (uintptr_t)account;
}

static struct account* account_of(const struct ibv_wc* completion) {
    return (struct account*)(uintptr_t)(completion->wr_id << 16 >> 16);  // NOLINT(performance-no-int-to-ptr)
}

static struct ibv_sge part(const struct connection* self, const void* start, uint32_t size) {
    return (struct ibv_sge){(uintptr_t)start, size, self->region->lkey};
}

static void post_receive(struct connection* self) {
    struct ibv_sge buffer = part(self, &self->incoming, sizeof self->incoming);
    struct ibv_recv_wr request = {.wr_id = next_id(&self->receives), .sg_list = &buffer, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    REQUIRE(ibv_post_recv(self->id->qp, &request, &refused) == 0);
}

static void post_request(struct connection* self, enum ibv_wr_opcode opcode, const void* start,
                         uint32_t size) {
    post(self->id->qp, opcode, next_id(&self->sends), part(self, start, size), self->theirs);
}

struct connection* connection_open(struct rdma_cm_id* id, struct ibv_pd* pd, struct ibv_cq* cq,
                                   uint32_t size) {
    const size_t total = sizeof(struct connection) + 2 * (size_t)size;
    struct connection* self = calloc(1, total);
    REQUIRE(self != NULL);
    id->context = self->sends.owner = self->receives.owner = self;
    self->id = id;
    self->size = size;
    REQUIRE((self->region = ibv_reg_mr(pd, self, total, all_access)) != NULL);
    self->ours.address = (uintptr_t)self->data;
    self->ours.key = self->region->rkey;
    struct ibv_qp_init_attr shape = {
        .send_cq = cq, .recv_cq = cq, .cap = {4, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    REQUIRE(rdma_create_qp(id, pd, &shape) == 0);
    post_receive(self);
    return self;
}

void connection_destroy(struct connection* self) {
    rdma_destroy_qp(self->id);
    REQUIRE(rdma_destroy_id(self->id) == 0);
    REQUIRE(ibv_dereg_mr(self->region) == 0);
    free(self);
}

void connection_disconnect(struct connection* self) {
    if (self->is_closing) return;
    self->is_closing = true;
    if (self->is_established) REQUIRE(rdma_disconnect(self->id) == 0);
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    REQUIRE(ibv_modify_qp(self->id->qp, &error, IBV_QP_STATE) == 0);
}

void connection_start_round(struct connection* self) {
    const uint32_t size = random_size(&seeds, self->size);
    self->outgoing = (struct note){next_random(&seeds), size, self->rounds_left == 0};
    self->in_round = self->rounds_left != 0;
    if (self->in_round) {
        fill(self->data, size, self->outgoing.seed);
        post_request(self, IBV_WR_RDMA_WRITE, self->data, size);
        post_request(self, IBV_WR_RDMA_READ, self->data + self->size, size);
    }
    post_request(self, IBV_WR_SEND, &self->outgoing, sizeof self->outgoing);
}

static void answer(struct connection* self) {
    if (self->incoming.is_last) return connection_disconnect(self);
    REQUIRE(self->incoming.size <= self->size && holds(self->data, self->incoming.size, self->incoming.seed));
    self->outgoing = self->incoming;
    post_receive(self);
    post_request(self, IBV_WR_SEND, &self->outgoing, sizeof self->outgoing);
}

struct connection* connection_of(const struct ibv_wc* completion) { return account_of(completion)->owner; }

bool connection_is_idle(const struct connection* self) {
    return self->sends.completed == self->sends.posted && self->receives.completed == self->receives.posted;
}

bool connection_complete(const struct ibv_wc* completion) {
    struct account* account = account_of(completion);
    struct connection* self = account->owner;
    REQUIRE(account->completed != account->posted);
    REQUIRE(completion->wr_id >> number_shift == account->completed);
    ++account->completed;
    self->has_failed |= completion->status != IBV_WC_SUCCESS;
    if (self->has_failed || self->is_closing) return false;
    if (!self->is_client && account == &self->receives) {
        // On RoCE, data may overtake the message that establishes the connection.
        self->is_established = true;
        answer(self);
        return !self->is_closing;
    }
    if (!self->in_round || !connection_is_idle(self)) return false;
    REQUIRE(self->incoming.seed == self->outgoing.seed);
    REQUIRE(holds(self->data + self->size, self->outgoing.size, self->outgoing.seed));
    self->in_round = false;
    --self->rounds_left;
    post_receive(self);
    return true;
}
