/* A race: the client connects before the server listens. It fails under `weft run --strict`. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>

#include "../loopback.h"

int main(void) {
    struct ibv_pd* pd = open_device();
    struct rdma_cm_id* listener = NULL;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    CHECK(rdma_create_id(rdma_create_event_channel(), &listener, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0);

    struct rdma_cm_id* client = find_route_to(listener);
    struct ibv_qp_init_attr init = {.cap = {.max_send_wr = 1, .max_recv_wr = 1}, .qp_type = IBV_QPT_RC};
    CHECK(rdma_create_qp(client, pd, &init) == 0);
    CHECK(rdma_connect(client, NULL) == 0); /* The mistake: nothing says that the server is ready. */

    struct pollfd channels[] = {{client->channel->fd, POLLIN, 0}, {listener->channel->fd, POLLIN, 0}};
    poll(channels, 1, 50); /* The server is still starting. */
    CHECK(rdma_listen(listener, 1) == 0 && poll(channels, 2, -1) > 0);
    struct rdma_cm_event* event = NULL;
    CHECK(rdma_get_cm_event(channels[0].revents != 0 ? client->channel : listener->channel, &event) == 0);
    puts(rdma_event_str(event->event));
    return event->event != RDMA_CM_EVENT_CONNECT_REQUEST;
}
