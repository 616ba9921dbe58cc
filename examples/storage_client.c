#include "storage_client.h"

#include <ctype.h>
#include <errno.h>
#include <infiniband/weftdv.h>
#include <rdma/rdma_verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "loopback.h"

void fail(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

uint64_t parse_iova(const char* text) {
    char* end = NULL;
    errno = 0;
    const uint64_t iova = strtoull(text, &end, 0);
    if (!isdigit((unsigned char)*text) || *end != '\0' || errno != 0 || iova % page_size != 0)
        fail("'%s' is no iova: give a multiple of 4096, such as 0 or 0xffff888012345000", text);
    return iova;
}

char* load_file(const char* path, size_t* size) {
    FILE* file = fopen(path, "rb");
    struct stat status;
    if (file == NULL || fstat(fileno(file), &status) != 0) fail("cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || status.st_size == 0)
        fail("%s must be a regular file with data in it", path);
    *size = status.st_size;
    char* bytes = map_memory(*size);
    CHECK(fread(bytes, *size, 1, file) == 1 && fclose(file) == 0);
    return bytes;
}

struct client connect_client(const char* host, const char* port, const void* private_data, uint8_t size) {
    struct ibv_pd* pd = open_device();
    struct client client = {.request = (unsigned char*)map_memory(2 * message_size)};
    client.reply = client.request + message_size;
    client.messages = ibv_reg_mr(pd, client.request, 2 * message_size, IBV_ACCESS_LOCAL_WRITE);
    CHECK(client.messages != NULL);

    /* Ask for the depth: a card may hold as few as 10 pages in a list. */
    struct weftdv_device_attr extensions = {0};
    CHECK(weftdv_query_device(pd->context, &extensions) == 0);
    client.depth = extensions.max_fast_reg_pages < most_pages ? extensions.max_fast_reg_pages : most_pages;
    for (int i = 0; i < most_segments; ++i)
        CHECK((client.regions[i] = weftdv_alloc_mr(pd, client.depth)) != NULL);

    struct rdma_addrinfo* address = NULL;
    if (rdma_getaddrinfo(host, port, &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_TCP}, &address) != 0)
        fail("cannot find the address of %s, port %s", host, port);
    struct ibv_qp_init_attr queues = {
        .cap = {.max_send_wr = 4, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}};
    /* The server reads our memory, and we never read its. */
    struct rdma_conn_param terms = {.private_data = private_data,
                                    .private_data_len = size,
                                    .responder_resources = most_segments,
                                    .retry_count = 7,
                                    .rnr_retry_count = 7};
    if (rdma_create_ep(&client.id, address, pd, &queues) != 0 || rdma_connect(client.id, &terms) != 0)
        fail("cannot connect to %s, port %s: %s", host, port, strerror(errno));
    rdma_freeaddrinfo(address);
    return client;
}

void disconnect_client(struct client* client) { CHECK(rdma_disconnect(client->id) == 0); }

void expose(struct client* client, char* bytes, uint32_t length, uint64_t iova, unsigned access) {
    for (uint32_t done = 0; done < length; ++client->exposed, ++client->registrations) {
        CHECK(client->exposed < most_segments);
        const uint32_t room = weftdv_max_transfer(client->depth, page_size, 0);
        const uint32_t piece = length - done < room ? length - done : room;
        void* pages[most_pages];
        uint32_t count = 0;
        for (; count * page_size < piece; ++count) pages[count] = bytes + done + count * page_size;

        struct ibv_mr* region = client->regions[client->exposed];
        struct weftdv_fastreg request;
        weftdv_fastreg_init_dma(&request, region, ibv_inc_rkey(region->rkey), access, iova, piece, pages,
                                count, page_size, 0);
        CHECK(run_request(client->id->qp, &request.wr) == IBV_WC_SUCCESS);
        client->segments[client->exposed] = (struct segment){request.key, piece, iova};
        done += piece;
    }
}

uint32_t call(struct client* client, uint32_t request_length) {
    struct ibv_wc sent;
    struct ibv_wc reply;
    CHECK(rdma_post_recv(client->id, NULL, client->reply, message_size, client->messages) == 0);
    CHECK(rdma_post_send(client->id, NULL, client->request, request_length, client->messages,
                         IBV_SEND_SIGNALED) == 0);
    CHECK(rdma_get_send_comp(client->id, &sent) == 1 && rdma_get_recv_comp(client->id, &reply) == 1);
    if (reply.status != IBV_WC_SUCCESS) fail("the server gave no reply: %s", ibv_wc_status_str(reply.status));

    /* A reply can invalidate one key. The others are left to us. */
    while (client->exposed > 0) {
        const uint32_t key = client->segments[--client->exposed].key;
        struct ibv_send_wr invalidate = {.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key};
        if ((reply.wc_flags & IBV_WC_WITH_INV) != 0 && reply.invalidated_rkey == key)
            ++client->invalidated_by_server;
        else
            CHECK(run_request(client->id->qp, &invalidate) == IBV_WC_SUCCESS);
    }
    return reply.byte_len;
}
