/* Writes a file to the start of an NVMe over Fabrics namespace, reads it back, and compares the two.
 *
 *     weft run --profile chelsio-t3 nvme_rdma 192.0.2.11 nqn.2014-08.org.example:disk 0 local.img
 *
 * It overwrites the first blocks of namespace 1. Each command names its data by a keyed SGL descriptor, which
 * is one fast-registered region at the given iova, and asks the target to invalidate the key with its reply.
 * So the depth of a page list bounds a command. */
#include <stdio.h>
#include <string.h>

#include "loopback.h"
#include "storage_client.h"

enum opcode { op_write = 0x01, op_read = 0x02, op_identify = 0x06, op_fabrics = 0x7f };
enum fabrics_type { property_set = 0x00, fabrics_connect = 0x01, property_get = 0x04 };
enum { command_size = 64, completion_size = 16, queue_size = 32, longest_nqn = 223, namespace_id = 1 };
enum { to_target = IBV_ACCESS_REMOTE_READ, from_target = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

struct target {
    const char* host;
    const char* port;
    const char* nqn;
    uint64_t iova;
    uint16_t controller;
};

/* NVMe's fields are little-endian. */
static void store(void* structure, int offset, int size, uint64_t value) {
    for (int i = 0; i < size; ++i) ((unsigned char*)structure)[offset + i] = (unsigned char)(value >> 8 * i);
}

static uint64_t load(const void* structure, int offset, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; ++i) value |= (uint64_t)((const unsigned char*)structure)[offset + i] << 8 * i;
    return value;
}

/* `subject` is the namespace, or the type of a Fabrics command. */
static unsigned char* begin(struct client* queue, enum opcode opcode, uint32_t subject) {
    enum { uses_sgl = 0x40 };
    unsigned char* command = memset(queue->request, 0, command_size);
    command[0] = opcode;
    command[1] = uses_sgl;
    store(command, 4, 4, subject);
    return command;
}

/* Sends the command with whatever is exposed, and returns the first word of its completion. */
static uint32_t submit(struct client* queue, const char* name) {
    enum { keyed_data_block = 0x40, invalidate_key = 0x0f };
    unsigned char* descriptor = queue->request + 24;
    descriptor[15] = keyed_data_block;
    if (queue->exposed != 0) {
        store(descriptor, 0, 8, queue->segments[0].iova);
        store(descriptor, 8, 3, queue->segments[0].length);
        store(descriptor, 11, 4, queue->segments[0].key);
        descriptor[15] |= invalidate_key;
    }
    if (call(queue, command_size) != completion_size) fail("the reply to %s is no completion", name);
    const unsigned status = load(queue->reply, 14, 2) >> 1 & 0x7ff;
    if (status != 0) fail("the target refused %s with status %#x", name, status);
    return load(queue->reply, 0, 4);
}

/* Each queue is a connection. Queue 0 is for administration, and makes the controller. */
static struct client open_queue(struct target* target, uint16_t number) {
    unsigned char offer[32] = {0};
    store(offer, 2, 2, number);
    store(offer, 4, 2, queue_size);
    store(offer, 6, 2, queue_size - 1);
    store(offer, 8, 2, number == 0 ? 0 : target->controller);
    struct client queue = connect_client(target->host, target->port, offer, sizeof offer);

    enum { data_size = 1024, any_controller = 0xffff };
    char* data = map_memory(data_size);
    data[0] = 1; /* The host's identifier, which may not be all zeros. */
    store(data, 16, 2, number == 0 ? any_controller : target->controller);
    strcpy(data + 256, target->nqn);
    strcpy(data + 512, "nqn.2014-08.org.example:weft");
    unsigned char* command = begin(&queue, op_fabrics, fabrics_connect);
    store(command, 42, 2, number);
    store(command, 44, 2, queue_size - 1);
    expose(&queue, data, data_size, target->iova, to_target);
    target->controller = (uint16_t)submit(&queue, "Connect");
    return queue;
}

static void enable_controller(struct client* admin) {
    enum { configuration = 0x14, status = 0x1c, enable = 1, ready = 1, entry_sizes = 6 << 16 | 4 << 20 };
    unsigned char* command = begin(admin, op_fabrics, property_set);
    store(command, 44, 4, configuration);
    store(command, 48, 8, enable | entry_sizes);
    submit(admin, "Property Set");
    for (int tries = 0; tries < 10000; ++tries) {
        store(begin(admin, op_fabrics, property_get), 44, 4, status);
        if ((submit(admin, "Property Get") & ready) != 0) return;
    }
    fail("the controller did not become ready");
}

static uint32_t find_block_size(struct client* admin, uint64_t iova) {
    char* identity = map_memory(page_size);
    begin(admin, op_identify, namespace_id);
    expose(admin, identity, page_size, iova, from_target);
    submit(admin, "Identify");
    const int format = (int)load(identity, 26, 1) & 0xf;
    const unsigned shift = load(identity, 128 + 4 * format + 2, 1);
    if (shift < 9 || shift > 12) fail("the target needs a namespace 1 with blocks of 512 to 4096 bytes");
    return 1U << shift;
}

static void move_blocks(struct client* queue, enum opcode opcode, uint64_t iova, uint32_t block_size,
                        char* bytes, size_t size) {
    const uint32_t most = queue->depth * page_size;
    for (size_t done = 0; done < size; done += most) {
        const uint32_t blocks = ((size - done < most ? size - done : most) + block_size - 1) / block_size;
        unsigned char* command = begin(queue, opcode, namespace_id);
        store(command, 40, 8, done / block_size);
        store(command, 48, 2, blocks - 1);
        expose(queue, bytes + done, blocks * block_size, iova, opcode == op_write ? to_target : from_target);
        submit(queue, opcode == op_write ? "Write" : "Read");
    }
}

int main(int argc, char** argv) {
    if (argc != 5 && argc != 6) fail("usage: nvme_rdma TARGET SUBSYSTEM_NQN IOVA LOCAL_FILE [PORT]");
    if (strlen(argv[2]) > longest_nqn) fail("an NQN has at most %d bytes", longest_nqn);
    struct target target = {argv[1], argc == 6 ? argv[5] : "4420", argv[2], parse_iova(argv[3]), 0};
    size_t size = 0;
    char* original = load_file(argv[4], &size);
    char* copy = map_memory(size);

    struct client admin = open_queue(&target, 0);
    enable_controller(&admin);
    const uint32_t block_size = find_block_size(&admin, target.iova);
    struct client queue = open_queue(&target, 1);
    move_blocks(&queue, op_write, target.iova, block_size, original, size);
    move_blocks(&queue, op_read, target.iova, block_size, copy, size);
    disconnect_client(&queue);
    disconnect_client(&admin);
    if (memcmp(original, copy, size) != 0) fail("what was read back differs from %s", argv[4]);
    printf("%zu bytes are intact: depth %u, %d registrations, %d invalidated by the target\n", size,
           queue.depth, queue.registrations, queue.invalidated_by_server);
    return 0;
}
