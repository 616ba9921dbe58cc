/* Writes a file to an NFS server over RDMA, reads it back, and compares the two.
 *
 *     weft run --profile chelsio-t3 nfs_rdma 192.0.2.11 /disk.img 0xffff888012345000 local.img
 *
 * It overwrites the start of the server's file, which must exist. The server moves the data with Reads and
 * Writes, through regions that all begin at the given iova. A transfer that needs more pages than one list
 * holds becomes a chunk of several segments. The protocols are NFSv4.0 (RFC 7530) with no open state, RPC
 * (RFC 5531) and RPC-over-RDMA version 1 (RFC 8166). */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "loopback.h"
#include "storage_client.h"

enum operation { op_lookup = 15, op_putrootfh = 24, op_read = 25, op_write = 38 };
enum { rdma_msg = 0, header_room = 256, longest_path = 128 };

/* A place in a message. XDR has only big-endian words, and bytes that are padded to words. */
struct cursor {
    unsigned char* at;
    unsigned char* end;
};

static unsigned char* advance(struct cursor* cursor, size_t length) {
    const size_t padded = (length + 3) & ~(size_t)3;
    if (padded > (size_t)(cursor->end - cursor->at)) fail("a message ends too soon");
    cursor->at += padded;
    return cursor->at - padded;
}

static void put(struct cursor* to, uint32_t word) { memcpy(advance(to, 4), &(uint32_t){htonl(word)}, 4); }

static void put_long(struct cursor* to, uint64_t value) {
    put(to, value >> 32);
    put(to, (uint32_t)value);
}

static uint32_t take(struct cursor* from) {
    uint32_t word = 0;
    memcpy(&word, advance(from, 4), 4);
    return ntohl(word);
}

static void expect(struct cursor* from, uint32_t wanted, const char* field) {
    const uint32_t found = take(from);
    if (found != wanted) fail("the server's %s is %u, and not %u", field, found, wanted);
}

struct transfer {
    enum operation operation;
    const char* path;
    uint64_t offset;
    uint32_t length;
    uint32_t xid;
};

static void put_rpc_header(struct cursor* to, uint32_t xid) {
    enum { is_call = 0, rpc_version = 2, nfs_program = 100003, nfs_version = 4, compound = 1, auth_sys = 1 };
    const uint32_t call[] = {xid, is_call, rpc_version, nfs_program, nfs_version, compound};
    /* RFC 5531 appendix A: a stamp, no machine name, the user, the group, and no more groups. */
    const uint32_t credential[] = {auth_sys, 20, 0, 0, getuid(), getgid(), 0};
    for (size_t i = 0; i < sizeof call / 4; ++i) put(to, call[i]);
    for (size_t i = 0; i < sizeof credential / 4; ++i) put(to, credential[i]);
    put_long(to, 0); /* No verifier. */
}

/* Walks from the root to the file, and then reads or writes. A Write's data is left out. */
static void put_compound(struct cursor* to, const struct transfer* transfer) {
    put_long(to, 0); /* No tag, and minor version 0. */
    struct cursor count = {advance(to, 4), to->end};
    uint32_t operations = 2;
    put(to, op_putrootfh);
    for (const char* name = transfer->path; *(name += strspn(name, "/")) != '\0'; ++operations) {
        const size_t length = strcspn(name, "/");
        put(to, op_lookup);
        put(to, length);
        memcpy(advance(to, length), name, length);
        name += length;
    }
    put(&count, operations);

    enum { stateid_size = 16, file_sync = 2 };
    put(to, transfer->operation);
    advance(to, stateid_size); /* RFC 7530 §9.1.4.3: all zeros stand for no open state. */
    put_long(to, transfer->offset);
    if (transfer->operation == op_write) put(to, file_sync);
    put(to, transfer->length);
}

static void put_segment(struct cursor* to, const struct segment* segment) {
    put(to, segment->key);
    put(to, segment->length);
    put_long(to, segment->iova);
}

/* RFC 8166 §4.2. `position` is where the data of a Read chunk belongs in the RPC message. */
static void put_transport_header(struct cursor* to, const struct client* client,
                                 const struct transfer* transfer, uint32_t position) {
    const uint32_t fixed[] = {transfer->xid, 1 /* version */, 1 /* credit */, rdma_msg};
    for (size_t i = 0; i < sizeof fixed / 4; ++i) put(to, fixed[i]);
    for (int i = 0; transfer->operation == op_write && i < client->exposed; ++i) {
        put(to, 1);
        put(to, position);
        put_segment(to, &client->segments[i]);
    }
    put(to, 0); /* The Read list ends. */
    if (transfer->operation == op_read) {
        put(to, 1);
        put(to, client->exposed);
        for (int i = 0; i < client->exposed; ++i) put_segment(to, &client->segments[i]);
    }
    put(to, 0); /* The Write list ends. */
    put(to, 0); /* There is no Reply chunk. */
}

/* Returns how many bytes the server says that it wrote or read. */
static uint32_t parse_reply(struct cursor* from, const struct transfer* transfer) {
    enum { segment_size = 16 };
    expect(from, transfer->xid, "transport XID");
    advance(from, 8); /* Its version and credits. */
    expect(from, rdma_msg, "message type");
    expect(from, 0, "Read list");
    while (take(from) != 0) advance(from, (size_t)take(from) * segment_size);
    expect(from, 0, "Reply chunk");

    expect(from, transfer->xid, "XID");
    expect(from, 1, "RPC direction");
    expect(from, 0, "RPC reply status");
    take(from);
    advance(from, take(from)); /* The verifier. */
    expect(from, 0, "RPC accept status");

    const uint32_t status = take(from);
    if (status != 0) fail("%s: NFS error %u (RFC 7530 §13.1)", transfer->path, status);
    advance(from, take(from));                   /* The tag. */
    advance(from, (size_t)(take(from) - 1) * 8); /* The walk's results. */
    expect(from, transfer->operation, "last operation");
    expect(from, 0, "last status");
    if (transfer->operation == op_read) take(from); /* Whether the file ends here. */
    return take(from);
}

static uint32_t run(struct client* client, const struct transfer* transfer) {
    unsigned char rpc[message_size - header_room] = {0};
    struct cursor body = {rpc, rpc + sizeof rpc};
    put_rpc_header(&body, transfer->xid);
    put_compound(&body, transfer);
    const size_t body_length = body.at - rpc;

    struct cursor message = {client->request, client->request + message_size};
    put_transport_header(&message, client, transfer, body_length);
    memcpy(advance(&message, body_length), rpc, body_length);
    const uint32_t reply_length = call(client, message.at - client->request);
    return parse_reply(&(struct cursor){client->reply, client->reply + reply_length}, transfer);
}

static void move_file(struct client* client, enum operation operation, const char* path, uint64_t iova,
                      char* bytes, size_t size) {
    static uint32_t last_xid;
    const uint32_t pages =
        client->depth * most_segments < most_pages ? client->depth * most_segments : most_pages;
    const unsigned access =
        operation == op_write ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    for (size_t done = 0; done < size;) {
        const uint32_t length = size - done < pages * page_size ? size - done : pages * page_size;
        /* A server remembers its replies by XID, so each run takes others. */
        const struct transfer transfer = {operation, path, done, length,
                                          ((uint32_t)getpid() << 16) + ++last_xid};
        expose(client, bytes + done, length, iova, access);
        const uint32_t moved = run(client, &transfer);
        if (moved != length)
            fail("%s: the server moved %u bytes of %u, at offset %zu", path, moved, length, done);
        done += length;
    }
}

int main(int argc, char** argv) {
    if (argc != 5 && argc != 6) fail("usage: nfs_rdma SERVER PATH_ON_SERVER IOVA LOCAL_FILE [PORT]");
    const char* path = argv[2];
    if (strlen(path) > longest_path) fail("the path on the server may have at most %d bytes", longest_path);
    const uint64_t iova = parse_iova(argv[3]);
    size_t size = 0;
    char* original = load_file(argv[4], &size);
    char* copy = map_memory(size);

    /* RFC 8797 §4: its mark, version 1, "you may invalidate", and messages of 1 KiB each way. */
    const unsigned char offer[] = {0xf6, 0xab, 0x0e, 0x18, 1, 1, 0, 0};
    struct client client = connect_client(argv[1], argc == 6 ? argv[5] : "20049", offer, sizeof offer);
    move_file(&client, op_write, path, iova, original, size);
    move_file(&client, op_read, path, iova, copy, size);
    disconnect_client(&client);
    if (memcmp(original, copy, size) != 0) fail("what was read back differs from %s", argv[4]);
    printf("%zu bytes are intact: depth %u, %d registrations, %d invalidated by the server\n", size,
           client.depth, client.registrations, client.invalidated_by_server);
    return 0;
}
