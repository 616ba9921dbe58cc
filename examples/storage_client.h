/* What the NFS and NVMe clients share: a connection that carries one request at a time, and buffers that are
 * exposed to the server by fast registration for just that long. */
#ifndef EXAMPLES_STORAGE_CLIENT_H
#define EXAMPLES_STORAGE_CLIENT_H

#include <rdma/rdma_cma.h>
#include <stddef.h>
#include <stdint.h>

enum { page_size = 4096, message_size = 1024, most_pages = 32, most_segments = 4 };

/* A registered range, as the server names it. */
struct segment {
    uint32_t key;
    uint32_t length;
    uint64_t iova;
};

struct client {
    struct rdma_cm_id* id;
    unsigned char* request; /* Each of the two holds message_size bytes. */
    unsigned char* reply;
    struct ibv_mr* messages;

    uint32_t depth; /* Pages in one segment. */
    struct ibv_mr* regions[most_segments];
    struct segment segments[most_segments];
    int exposed;

    int registrations;
    int invalidated_by_server;
};

/* Prints the message, and ends the program. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char* format, ...);

uint64_t parse_iova(const char* text);
/* Returns a file's bytes, which start at a page and are followed by zeros up to the end of one. */
char* load_file(const char* path, size_t* size);

struct client connect_client(const char* host, const char* port, const void* private_data, uint8_t size);
void disconnect_client(struct client* client);

/* Cuts a buffer that starts at a page into `client->segments`, each of which begins at `iova`. */
void expose(struct client* client, char* bytes, uint32_t length, uint64_t iova, unsigned access);
/* Sends the request, waits for the reply, and sees that no segment stays valid. Returns the reply's length.
 */
uint32_t call(struct client* client, uint32_t request_length);

#endif
