/* Lessons 1 to 3: the client sends one message, of 5 bytes or as many as the argument says. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lesson.h"

int main(int argc, char** argv) {
    char* rest = "";
    const unsigned long length = argc > 1 ? strtoul(argv[1], &rest, 10) : 5;
    if (length > buffer_size || *rest != '\0') {
        fprintf(stderr, "one_send: the length is '%s', but must be from 0 to %d\n", argv[1], buffer_size);
        return 2;
    }

    struct ibv_pd* pd = open_device();
    const struct buffer at_client = register_buffer(pd, 0x10000);
    const struct buffer at_server = register_buffer(pd, 0x20000);
    const struct connection connection = connect_to_self(pd, NULL);
    memcpy(at_client.bytes, "hello", sizeof "hello");

    post_receive(connection.server, 1, part_of(at_server, 0, buffer_size));
    post_send(connection.client, 2, part_of(at_client, 0, length));
    show_completions(connection, 1, 1);
    printf("the server has \"%s\"\n", at_server.bytes);
    return 0;
}
