// A client for rdma_server that is built with AddressSanitizer, and frees all that it makes so that any
// leak reported is weft's. Usage: sanitized_client PORT
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>

#if !defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
#error "Without the sanitizer, this program tests nothing."
#endif

enum { message_size = 16 };

int main(int argc, char** argv) {
    if (argc != 2) errx(2, "usage: sanitized_client PORT");
    struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo* server = NULL;
    if (rdma_getaddrinfo("127.0.0.1", argv[1], &hints, &server)) err(1, "rdma_getaddrinfo");

    struct ibv_qp_init_attr attributes = {
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}, .sq_sig_all = 1};
    struct rdma_cm_id* id = NULL;
    if (rdma_create_ep(&id, server, NULL, &attributes)) err(1, "rdma_create_ep");
    char messages[2][message_size] = {"hello"};
    struct ibv_mr* region = rdma_reg_msgs(id, messages, sizeof messages);
    if (!region) err(1, "rdma_reg_msgs");

    struct ibv_wc done;
    if (rdma_post_recv(id, NULL, messages[1], message_size, region)) err(1, "rdma_post_recv");
    if (rdma_connect(id, NULL)) err(1, "rdma_connect");
    if (rdma_post_send(id, NULL, messages[0], message_size, region, 0)) err(1, "rdma_post_send");
    if (rdma_get_send_comp(id, &done) != 1 || done.status) errx(1, "the Send failed");
    if (rdma_get_recv_comp(id, &done) != 1 || done.status) errx(1, "the receive failed");
    printf("received %u bytes\n", done.byte_len);

    rdma_disconnect(id);
    rdma_dereg_mr(region);
    rdma_destroy_ep(id);
    rdma_freeaddrinfo(server);
    return 0;
}
