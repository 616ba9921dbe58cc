// Any series of rdma_cm calls through stock librdmacm, with traffic from the `ibv_wr_*` calls in between.
// It runs under `weft run`, on either protocol, and dials only its own listeners on 127.0.0.1.
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include "tests/fuzz/arena.hpp"

namespace weft::fuzz {
namespace {

constexpr int patience_ms = 20;
constexpr std::uint32_t queue_depth = 8;
constexpr unsigned any_remote_use =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

struct End {
    rdma_cm_id* id = nullptr;
    ibv_cq* cq = nullptr;
    ibv_mr* region = nullptr;
    std::uint32_t outstanding = 0;  // A bit for each request.
    bool listens = false;
    bool was_established = false;
    bool has_ended = false;

    // librdmacm itself crashes on most calls for an id without one.
    [[nodiscard]] bool has_device() const { return id != nullptr && id->verbs != nullptr; }
    [[nodiscard]] ibv_qp* qp() const { return id != nullptr ? id->qp : nullptr; }

    void poll() {
        for (ibv_wc completion{}; cq != nullptr && ibv_poll_cq(cq, 1, &completion) == 1;) {
            require((outstanding & completion.wr_id) != 0, "no request completes twice");
            outstanding &= ~completion.wr_id;
        }
    }

    void flush() {
        ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
        require(ibv_modify_qp(qp(), &attributes, IBV_QP_STATE) == 0, "a QP can always enter ERR");
        poll();
        require(outstanding == 0, "every request completes");
    }

    void destroy_qp() {
        if (qp() != nullptr) rdma_destroy_qp(id);
        require(cq == nullptr || ibv_destroy_cq(std::exchange(cq, nullptr)) == 0, "all can be destroyed");
        outstanding = 0;
    }

    void note(rdma_cm_event_type event) {
        if (event == RDMA_CM_EVENT_ESTABLISHED) {
            require(!has_ended && !std::exchange(was_established, true), "an id is established once");
        } else if (event >= RDMA_CM_EVENT_CONNECT_ERROR && event <= RDMA_CM_EVENT_DISCONNECTED) {
            require(!std::exchange(has_ended, true), "an id ends once");
        }
    }
};

class CmUser : NonMovable {
public:
    CmUser(ibv_pd* pd, Input& input) : pd_(pd), input_(input) {
        for (rdma_event_channel*& channel : channels_) {
            channel = rdma_create_event_channel();
            require(channel != nullptr && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0, "a channel opens");
        }
    }

    ~CmUser() {
        for (End& end : ends_) destroy(end);
        for (rdma_event_channel* channel : channels_) {
            pollfd events{.fd = channel->fd, .events = POLLIN};
            require(::poll(&events, 1, 0) == 0, "no event outlives its id");
            rdma_destroy_event_channel(channel);
        }
    }

    void step() {
        End& end = choose_end();
        if (end.id == nullptr) return begin(end);
        if (!end.has_device()) return input_.flag() ? destroy(end) : void(take_event(0));
        switch (input_.below(16)) {
            case 0: return void(take_event(0));
            case 1: return end.poll();
            case 2: return void(rdma_disconnect(end.id));
            case 3: return destroy(end);
            case 4: return end.destroy_qp();
            case 5: return end.qp() != nullptr ? end.flush() : create_qp(end);
            case 6: return void(rdma_migrate_id(end.id, choose_channel()));
            case 7: return use_region(end);
            case 8: return call_out_of_turn(end);
            case 9:
            case 10: return post_receive(end);
            default: return post_send(end);
        }
    }

private:
    End& choose_end() { return ends_.at(input_.below(ends_.size())); }
    rdma_event_channel* choose_channel() { return channels_.at(input_.below(channels_.size())); }
    [[nodiscard]] std::size_t slot_of(const End& end) const { return &end - ends_.data(); }

    rdma_conn_param choose_parameters() {
        static constexpr std::array<std::byte, UINT8_MAX> data{};
        return {.private_data = data.data(),
                .private_data_len = input_.around<std::uint8_t>(8),
                .responder_resources = input_.around<std::uint8_t>(2),
                .initiator_depth = input_.around<std::uint8_t>(2),
                .retry_count = input_.around<std::uint8_t>(1),
                .rnr_retry_count = input_.around<std::uint8_t>(1)};
    }

    void begin(End& end) {
        require(rdma_create_id(choose_channel(), &end.id, &end, RDMA_PS_TCP) == 0, "an id can be made");
        const End& other = choose_end();
        if (other.listens) return dial(end, other);
        sockaddr_in any_port{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        end.listens = rdma_bind_addr(end.id, reinterpret_cast<sockaddr*>(&any_port)) == 0 &&
                      rdma_listen(end.id, 1) == 0;
    }

    // Each event leads to the next call, for as long as the input allows.
    void dial(End& end, const End& listener) {
        if (rdma_resolve_addr(end.id, nullptr, rdma_get_local_addr(listener.id), patience_ms) != 0) return;
        for (int events = 0; events < 5 && !input_.seldom() && take_event(patience_ms); ++events) continue;
    }

    // Returns whether there was one, and the usual call followed it.
    bool take_event(int timeout_ms) {
        std::array<pollfd, 2> ready{{{channels_[0]->fd, POLLIN}, {channels_[1]->fd, POLLIN}}};
        if (::poll(ready.data(), ready.size(), timeout_ms) <= 0) return false;
        rdma_cm_event* event = nullptr;
        if (rdma_get_cm_event(channels_.at(ready[0].revents != 0 ? 0 : 1), &event) != 0) return false;
        rdma_cm_id* id = event->id;
        const rdma_cm_event_type type = event->event;
        rdma_ack_cm_event(event);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) return answer(id);
        End& end = *static_cast<End*>(id->context);
        require(end.id == id, "an event is for a live id");
        end.note(type);
        if (type == RDMA_CM_EVENT_ADDR_RESOLVED) return rdma_resolve_route(id, patience_ms) == 0;
        if (type != RDMA_CM_EVENT_ROUTE_RESOLVED) return !end.has_ended;
        create_qp(end);
        rdma_conn_param parameters = choose_parameters();
        return rdma_connect(id, &parameters) == 0;
    }

    bool answer(rdma_cm_id* id) {
        const auto vacant = std::ranges::find(ends_, nullptr, &End::id);
        if (vacant == ends_.end()) return rdma_destroy_id(id) == 0;
        vacant->id = id;
        id->context = &*vacant;
        create_qp(*vacant);
        rdma_conn_param parameters = choose_parameters();
        if (input_.seldom()) return false;
        if (input_.seldom())
            return rdma_reject(id, parameters.private_data, parameters.private_data_len) == 0;
        return rdma_accept(id, &parameters) == 0;
    }

    void call_out_of_turn(End& end) {
        rdma_conn_param parameters = choose_parameters();
        std::uint8_t value = input_.any<std::uint8_t>();
        switch (input_.below(8)) {
            case 0: rdma_accept(end.id, &parameters); break;
            case 1: rdma_reject(end.id, parameters.private_data, parameters.private_data_len); break;
            case 2: rdma_connect(end.id, &parameters); break;
            case 3: rdma_establish(end.id); break;
            case 4: rdma_resolve_route(end.id, patience_ms); break;
            case 5: rdma_listen(end.id, value); break;
            case 6: rdma_notify(end.id, IBV_EVENT_COMM_EST); break;
            default: rdma_set_option(end.id, RDMA_OPTION_ID, static_cast<int>(input_.below(5)), &value, 1);
        }
    }

    void create_qp(End& end) {
        if (end.cq != nullptr) return;
        end.cq = ibv_create_cq(pd_->context, 4 * queue_depth, nullptr, nullptr, 0);
        ibv_qp_init_attr_ex wanted{
            .send_cq = end.cq,
            .recv_cq = end.cq,
            .cap = {queue_depth, queue_depth, 1, 1, 64},
            .qp_type = IBV_QPT_RC,
            .sq_sig_all = 1,
            .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            .pd = pd_,
            .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                              IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                              IBV_QP_EX_WITH_SEND_WITH_INV};
        rdma_create_qp_ex(end.id, &wanted);
        if (end.region == nullptr) use_region(end);
    }

    void use_region(End& end) {
        if (end.region != nullptr) return deregister(end);
        const MutableBytes range = arena_.grant(slot_of(end), 0, Arena::slot_size, true);
        end.region =
            ibv_reg_mr_iova2(pd_, range.data(), range.size(), address_of(range.data()), any_remote_use);
        keys_.at(slot_of(end)) = end.region->lkey;
    }

    void deregister(End& end) {
        require(ibv_dereg_mr(std::exchange(end.region, nullptr)) == 0, "all can be destroyed");
        arena_.revoke(slot_of(end));
    }

    // A key outlives its region here, so stale ones get used.
    ibv_sge choose_sge(const End& end) {
        const std::uint32_t length =
            input_.around(input_.one_of<std::uint32_t>({8, 0, 5000, Arena::slot_size}));
        return {input_.around(address_of(arena_.slot(slot_of(end)).data())), length, keys_.at(slot_of(end))};
    }

    static std::uint32_t free_bit(std::uint32_t bits) { return ~bits & (bits + 1); }

    void post_receive(End& end) {
        ibv_sge buffer = choose_sge(end);
        ibv_recv_wr request{.wr_id = free_bit(end.outstanding), .sg_list = &buffer, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        if (end.qp() != nullptr && request.wr_id != 0 && ibv_post_recv(end.qp(), &request, &refused) == 0)
            end.outstanding |= request.wr_id;
    }

    void post_send(End& end) {
        if (end.qp() == nullptr) return;
        ibv_qp_ex* qp = ibv_qp_to_qp_ex(end.qp());
        std::uint32_t outstanding = end.outstanding;
        ibv_wr_start(qp);
        for (unsigned count = input_.one_of({1, 2, 7}); count > 0 && free_bit(outstanding) != 0; --count) {
            qp->wr_id = free_bit(outstanding);
            outstanding |= qp->wr_id;
            build_request(qp, choose_sge(end), choose_sge(choose_end()));
        }
        if (input_.seldom()) return ibv_wr_abort(qp);
        if (ibv_wr_complete(qp) == 0) end.outstanding = outstanding;
        for (int polls = input_.one_of({2, 0, 20}); polls > 0; --polls) end.poll();
    }

    void build_request(ibv_qp_ex* qp, const ibv_sge& local, const ibv_sge& remote) {
        qp->wr_flags = input_.one_of<unsigned>({0, IBV_SEND_FENCE, IBV_SEND_SOLICITED});
        switch (input_.below(6)) {
            case 0: ibv_wr_rdma_write(qp, remote.lkey, remote.addr); break;
            case 1: ibv_wr_rdma_read(qp, remote.lkey, remote.addr); break;
            case 2: ibv_wr_send(qp); break;
            case 3: ibv_wr_rdma_write_imm(qp, remote.lkey, remote.addr, 1); break;
            case 4: ibv_wr_atomic_fetch_add(qp, remote.lkey, remote.addr, 1); break;
            default: ibv_wr_send_inv(qp, remote.lkey);
        }
        std::array<std::byte, 128> data{};
        if (input_.seldom()) return ibv_wr_set_inline_data(qp, data.data(), local.length % data.size());
        ibv_wr_set_sge(qp, local.lkey, local.addr, local.length);
    }

    void destroy(End& end) {
        if (end.qp() != nullptr && !input_.flag()) end.flush();
        end.destroy_qp();
        if (end.region != nullptr) deregister(end);
        require(end.id == nullptr || rdma_destroy_id(end.id) == 0, "all can be destroyed");
        end = {};
    }

    ibv_pd* pd_;
    Input& input_;
    Arena arena_;
    std::array<rdma_event_channel*, 2> channels_{};
    std::array<End, Arena::slot_count> ends_;
    std::array<std::uint32_t, Arena::slot_count> keys_{};
};

ibv_pd* pd_on_first_device() {
    ibv_context** devices = rdma_get_devices(nullptr);
    require(devices != nullptr && devices[0] != nullptr, "it runs under `weft run`");
    ibv_pd* pd = ibv_alloc_pd(devices[0]);
    rdma_free_devices(devices);
    return pd;
}

void run_connections(Input& input) {
    static ibv_pd* const pd = pd_on_first_device();
    CmUser user{pd, input};
    while (!input.empty()) user.step();
}

const Registration on_iwarp{"connections_iwarp", run_connections};
const Registration on_roce{"connections_roce", run_connections};

}  // namespace
}  // namespace weft::fuzz
