/* What the examples share: two QPs in one process, connected to each other over loopback by rdma_cm. */
#ifndef EXAMPLES_LOOPBACK_H
#define EXAMPLES_LOOPBACK_H

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* Ends the program unless the condition holds. */
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
void check(bool holds, const char* condition, const char* file, int line);

struct connection {
    struct ibv_qp* client;
    struct ibv_qp* server;
};

struct ibv_pd* open_device(void);
/* Each QP has queues of 16 requests, and a CQ and a completion channel of its own. The server receives from
 * `srq` unless it is NULL. */
struct connection connect_to_self(struct ibv_pd* pd, struct ibv_srq* srq);

/* These are the steps of connect_to_self, for programs that make their own QPs. The client needs its QP
 * before it requests the connection. That call returns the server's id, which needs its QP before it accepts.
 */
struct rdma_cm_id* listen_on_loopback(int family);
struct rdma_cm_id* find_route_to(struct rdma_cm_id* listener);
struct rdma_cm_id* request_connection(struct rdma_cm_id* client, struct rdma_cm_id* listener,
                                      struct rdma_conn_param* terms);
void accept_connection(struct rdma_cm_id* server, struct rdma_cm_id* client, struct rdma_conn_param* terms);

/* Returns zeroed memory that takes no room until it is touched. */
char* map_memory(size_t length);
struct ibv_wc wait_for_completion(struct ibv_cq* cq);
/* Posts a request as signaled, and returns the status of its completion. */
enum ibv_wc_status run_request(struct ibv_qp* qp, struct ibv_send_wr* request);
enum ibv_wc_status rdma_read(struct ibv_qp* qp, void* to, uint32_t length, uint64_t iova, uint32_t rkey);

#endif
