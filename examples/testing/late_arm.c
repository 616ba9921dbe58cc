/* A race: the CQ is armed after its poll, and not polled again. It fails under `weft run --strict`. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "../loopback.h"

enum { rounds = 10 };

static void* send_soon(void* qp) {
    usleep(5000);
    CHECK(run_request(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}) == IBV_WC_SUCCESS);
    return NULL;
}

static bool receive(struct ibv_cq* cq) {
    struct ibv_wc completion;
    while (ibv_poll_cq(cq, 1, &completion) == 0) {
        /* The mistake: a completion that comes just here raises no event. */
        CHECK(ibv_req_notify_cq(cq, 0) == 0);
        if (poll(&(struct pollfd){cq->channel->fd, POLLIN, 0}, 1, 2000) == 0) return false;
        void* context = NULL;
        CHECK(ibv_get_cq_event(cq->channel, &cq, &context) == 0);
        ibv_ack_cq_events(cq, 1);
    }
    return true;
}

int main(void) {
    const struct connection pair = connect_to_self(open_device(), NULL);
    for (int round = 0; round < rounds; ++round) {
        struct ibv_recv_wr* refused = NULL;
        pthread_t sender = 0;
        CHECK(ibv_post_recv(pair.server, &(struct ibv_recv_wr){.wr_id = 0}, &refused) == 0);
        CHECK(pthread_create(&sender, NULL, send_soon, pair.client) == 0);
        if (!receive(pair.server->recv_cq)) return puts("no event came"), 1;
        pthread_join(sender, NULL);
    }
    puts("every message was seen");
    return 0;
}
