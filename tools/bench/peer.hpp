// A plain librdmacm program's connections, which share one CQ and one registered buffer.
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <cstring>
#include <optional>
#include <utility>

#include "tools/bench/measuring.hpp"

namespace weft::bench {

inline void expect_zero(int result, const char* call) {
    if (result != 0) err(1, "%s", call);
}

template <typename Object>
Object* made(Object* object, const char* call) {
    if (object == nullptr) err(1, "%s", call);
    return object;
}

class Peer {
public:
    static constexpr std::uint32_t buffer_size = 256 * 1024;

    struct Sizes {
        std::uint32_t depth = 8;
        std::size_t buffer = buffer_size;
    };
    Peer() : Peer(Sizes{8, buffer_size}) {}
    explicit Peer(Sizes sizes) : depth_(sizes.depth), buffer_(sizes.buffer, 1) {}
    char* buffer() { return buffer_.data(); }

    // Every peer's buffer is at iova 0, so only its key has to be told.
    using Key = std::uint32_t;

    // From now on it waits for completion events, and does not spin.
    void use_events() { uses_events_ = true; }

    // Returns the port, in network order.
    std::uint16_t listen() {
        key_event_ = RDMA_CM_EVENT_CONNECT_REQUEST;
        rdma_cm_id* listener = new_id();
        sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        expect_zero(rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)), "rdma_bind_addr");
        expect_zero(rdma_listen(listener, 128), "rdma_listen");
        return rdma_get_src_port(listener);
    }

    rdma_cm_id* accept() {
        rdma_cm_id* id = await(RDMA_CM_EVENT_CONNECT_REQUEST);
        rdma_conn_param parameters = prepare(id);
        expect_zero(rdma_accept(id, &parameters), "rdma_accept");
        await(RDMA_CM_EVENT_ESTABLISHED);
        return id;
    }

    rdma_cm_id* connect(std::uint16_t port) {
        rdma_cm_id* id = new_id();
        sockaddr_in address{.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        expect_zero(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 2000),
                    "rdma_resolve_addr");
        await(RDMA_CM_EVENT_ADDR_RESOLVED);
        expect_zero(rdma_resolve_route(id, 2000), "rdma_resolve_route");
        await(RDMA_CM_EVENT_ROUTE_RESOLVED);
        rdma_conn_param parameters = prepare(id);
        expect_zero(rdma_connect(id, &parameters), "rdma_connect");
        await(RDMA_CM_EVENT_ESTABLISHED);
        return id;
    }

    // Once either end has disconnected.
    void dispose(rdma_cm_id* id) {
        await(RDMA_CM_EVENT_DISCONNECTED);
        rdma_destroy_qp(id);
        expect_zero(rdma_destroy_id(id), "rdma_destroy_id");
    }

    // A new connection has one receive posted.
    void post_receive(rdma_cm_id* id) {
        ibv_sge piece{0, buffer_size, region_->lkey};
        ibv_recv_wr request{.sg_list = &piece, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        expect_zero(ibv_post_recv(id->qp, &request, &refused), "ibv_post_recv");
    }

    // The request points to `piece`, which this fills in.
    ibv_send_wr request(ibv_sge& piece, ibv_wr_opcode opcode, std::uint32_t size, std::uint64_t from,
                        std::uint64_t to) {
        piece = {from, size, region_->lkey};
        ibv_send_wr request{
            .sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
        request.wr.rdma = {to, remote_key_};
        return request;
    }

    static void post(rdma_cm_id* id, ibv_send_wr list) {
        ibv_send_wr* refused = nullptr;
        expect_zero(ibv_post_send(id->qp, &list, &refused), "ibv_post_send");
    }

    void post(rdma_cm_id* id, ibv_wr_opcode opcode, std::uint32_t size, std::uint64_t from = 0,
              std::uint64_t to = 0) {
        ibv_sge piece{};
        post(id, request(piece, opcode, size, from, to));
    }

    std::optional<ibv_wc_opcode> poll() {
        ibv_wc completion{};
        if (checked(ibv_poll_cq(cq_, 1, &completion), "ibv_poll_cq") == 0) return std::nullopt;
        if (completion.status != IBV_WC_SUCCESS)
            errx(1, "a request failed: %s", ibv_wc_status_str(completion.status));
        return completion.opcode;
    }

    // Passes over the completions before it.
    void await(ibv_wc_opcode opcode) {
        for (std::optional<ibv_wc_opcode> done; (done = poll()) != opcode;) {
            if (!done && uses_events_) sleep_and_arm();
        }
    }

private:
    rdma_cm_id* new_id() {
        rdma_cm_id* id = nullptr;
        expect_zero(rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
        return id;
    }

    // A server may be asked for its next connection before it has heard that the last one ended.
    rdma_cm_id* await(rdma_cm_event_type type) {
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST && early_request_ != nullptr)
            return std::exchange(early_request_, nullptr);
        for (;;) {
            rdma_cm_event* event = nullptr;
            expect_zero(rdma_get_cm_event(channel_, &event), "rdma_get_cm_event");
            const rdma_cm_event seen = *event;
            if (seen.event == key_event_ && seen.param.conn.private_data_len >= sizeof(Key))
                std::memcpy(&remote_key_, seen.param.conn.private_data, sizeof(Key));
            rdma_ack_cm_event(event);
            if (seen.event == type) return seen.id;
            if (seen.event != RDMA_CM_EVENT_CONNECT_REQUEST)
                errx(1, "%s came instead of %s", rdma_event_str(seen.event), rdma_event_str(type));
            early_request_ = seen.id;
        }
    }

    rdma_conn_param prepare(rdma_cm_id* id) {
        if (region_ == nullptr) open(id->verbs);
        ibv_qp_init_attr attributes{
            .send_cq = cq_, .recv_cq = cq_, .cap = {depth_, 8, 1, 1, 0}, .qp_type = IBV_QPT_RC};
        expect_zero(rdma_create_qp(id, region_->pd, &attributes), "rdma_create_qp");
        post_receive(id);
        return {.private_data = &region_->rkey,
                .private_data_len = sizeof(Key),
                .responder_resources = 1,
                .initiator_depth = 1,
                .retry_count = 7,
                .rnr_retry_count = 7};
    }

    void open(ibv_context* device) {
        ibv_comp_channel* events = made(ibv_create_comp_channel(device), "ibv_create_comp_channel");
        cq_ = made(ibv_create_cq(device, 64, nullptr, events, 0), "ibv_create_cq");
        region_ = made(
            ibv_reg_mr_iova(made(ibv_alloc_pd(device), "ibv_alloc_pd"), buffer_.data(), buffer_.size(), 0,
                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
            "ibv_reg_mr_iova");
    }

    // The CQ is polled once more after arming, or a completion could be missed.
    void sleep_and_arm() {
        if (std::exchange(was_armed_, true)) {
            ibv_cq* cq = nullptr;
            void* context = nullptr;
            expect_zero(ibv_get_cq_event(cq_->channel, &cq, &context), "ibv_get_cq_event");
            ibv_ack_cq_events(cq, 1);
        }
        expect_zero(ibv_req_notify_cq(cq_, 0), "ibv_req_notify_cq");
    }

    rdma_cm_event_type key_event_ = RDMA_CM_EVENT_ESTABLISHED;
    bool uses_events_ = false;
    bool was_armed_ = false;
    rdma_event_channel* channel_ = made(rdma_create_event_channel(), "rdma_create_event_channel");
    rdma_cm_id* early_request_ = nullptr;
    std::uint32_t depth_;
    std::vector<char> buffer_;
    ibv_cq* cq_ = nullptr;
    ibv_mr* region_ = nullptr;
    Key remote_key_ = 0;
};

}  // namespace weft::bench
