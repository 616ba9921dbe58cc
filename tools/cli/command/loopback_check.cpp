#include "tools/cli/command/loopback_check.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <rdma/rdma_cma.h>
#include <sched.h>

#include <array>
#include <filesystem>
#include <stdexcept>

#include "core/base/log.hpp"

namespace weft::command {
namespace {

void* load(const char* library) {
    void* handle = dlopen(library, RTLD_NOW);
    if (handle == nullptr) throw std::runtime_error{dlerror()};
    return handle;
}

// librdmacm's handle reaches libibverbs too.
void* find_function(const char* name) {
    void* function = dlsym(load(cm_library), name);
    if (function == nullptr) throw std::runtime_error{dlerror()};
    return function;
}

void require(bool succeeded, const char* call) {
    if (!succeeded) throw std::runtime_error{fmt::format("{}: {}", call, log::describe(std::errc{errno}))};
}

void checked(int status, const char* call) { require(status == 0, call); }

template <typename T>
T* checked(T* pointer, const char* call) {
    require(pointer != nullptr, call);
    return pointer;
}

// Calls a function of the libraries, and throws if it fails.
#define STOCK(function, ...) \
    checked(reinterpret_cast<decltype(&function)>(find_function(#function))(__VA_ARGS__), #function)

template <typename Steps>
Result<void, std::string> attempt(Steps steps) {
    try {
        steps();
        return {};
    } catch (const std::runtime_error& error) {
        return failure(std::string{error.what()});
    }
}

rdma_cm_id* await_event(rdma_event_channel* channel, rdma_cm_event_type expected) {
    rdma_cm_event* event = nullptr;
    STOCK(rdma_get_cm_event, channel, &event);
    if (event->event != expected) {
        throw std::runtime_error{fmt::format("got {} with status {} in place of {}",
                                             STOCK(rdma_event_str, event->event), event->status,
                                             STOCK(rdma_event_str, expected))};
    }
    rdma_cm_id* id = event->id;
    STOCK(rdma_ack_cm_event, event);
    return id;
}

rdma_cm_id* create_id(rdma_event_channel* channel) {
    rdma_cm_id* id = nullptr;
    STOCK(rdma_create_id, channel, &id, nullptr, RDMA_PS_TCP);
    return id;
}

void create_queue_pair(rdma_cm_id* id) {
    ibv_qp_init_attr attributes{
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1};
    STOCK(rdma_create_qp, id, nullptr, &attributes);
}

struct Connection {
    rdma_cm_id* client;
    rdma_cm_id* server;
};

rdma_cm_id* create_bound_id(const Address& own) {
    sockaddr_in6 address = own.to_sockaddr();
    rdma_cm_id* id = create_id(STOCK(rdma_create_event_channel));
    STOCK(rdma_bind_addr, id, reinterpret_cast<sockaddr*>(&address));
    return id;
}

Connection connect_over_loopback(const Address& own) {
    constexpr int timeout_ms = 5000;
    rdma_cm_id* listener = create_bound_id(own);
    // Both ends share one channel, so that a failure of either ends the wait.
    rdma_event_channel* channel = listener->channel;
    STOCK(rdma_listen, listener, 1);

    rdma_cm_id* client = create_id(channel);
    STOCK(rdma_resolve_addr, client, nullptr, rdma_get_local_addr(listener), timeout_ms);
    await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    STOCK(rdma_resolve_route, client, timeout_ms);
    await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_queue_pair(client);
    rdma_conn_param parameters{.responder_resources = 1, .initiator_depth = 1, .retry_count = 7};
    STOCK(rdma_connect, client, &parameters);

    rdma_cm_id* server = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    create_queue_pair(server);
    STOCK(rdma_accept, server, &parameters);
    await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
    await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
    return {client, server};
}

struct Region {
    explicit Region(const rdma_cm_id* owner) {
        constexpr int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        const ibv_mr* registered = STOCK(ibv_reg_mr, owner->pd, bytes.data(), bytes.size(), rights);
        entry = {address_of(bytes.data()), static_cast<std::uint32_t>(bytes.size()), registered->lkey};
        remote_key = registered->rkey;
    }

    std::vector<std::uint8_t> bytes = std::vector<std::uint8_t>(100'000);  // It takes more than one FPDU.
    ibv_sge entry{};
    std::uint32_t remote_key = 0;
};

void await_completion(ibv_cq* queue, const char* what) {
    ibv_wc completion{};
    int found = 0;
    while ((found = ibv_poll_cq(queue, 1, &completion)) == 0) sched_yield();
    require(found > 0, "ibv_poll_cq");
    if (completion.status != IBV_WC_SUCCESS) {
        throw std::runtime_error{
            fmt::format("the {} ended in: {}", what, STOCK(ibv_wc_status_str, completion.status))};
    }
}

void perform(const rdma_cm_id* id, ibv_wr_opcode opcode, const char* what, Region& local,
             const Region& remote) {
    ibv_send_wr request{.sg_list = &local.entry, .num_sge = 1, .opcode = opcode};
    request.wr.rdma = {remote.entry.addr, remote.remote_key};
    ibv_send_wr* refused = nullptr;
    errno = ibv_post_send(id->qp, &request, &refused);
    checked(errno, "ibv_post_send");
    await_completion(id->send_cq, what);
}

void pass_data_around(const Connection& connection) {
    const auto [client, server] = connection;
    Region original{client};
    Region written{server};
    Region read_back{client};
    Region received{server};
    for (std::size_t i = 0; i < original.bytes.size(); ++i)
        original.bytes[i] = static_cast<std::uint8_t>(i % 251);

    ibv_recv_wr receive{.sg_list = &received.entry, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    errno = ibv_post_recv(server->qp, &receive, &refused);
    checked(errno, "ibv_post_recv");
    perform(client, IBV_WR_RDMA_WRITE, "Write", original, written);
    perform(client, IBV_WR_RDMA_READ, "Read", read_back, written);
    perform(client, IBV_WR_SEND, "Send", read_back, received);
    await_completion(server->recv_cq, "receive");
    if (received.bytes != original.bytes) throw std::runtime_error{"the data arrived changed"};
}

}  // namespace

Result<std::string, std::string> library_file(const char* name) {
    link_map* loaded = nullptr;
    const auto found = attempt([&] { checked(dlinfo(load(name), RTLD_DI_LINKMAP, &loaded), "dlinfo"); });
    return found.map([&] { return std::filesystem::canonical(loaded->l_name).native(); });
}

Result<void, std::string> open_device() {
    return attempt([] {
        ibv_device* device = STOCK(ibv_get_device_list, nullptr)[0];
        if (device == nullptr) throw std::runtime_error{"libibverbs lists no device"};
        STOCK(ibv_open_device, device);
    });
}

Result<void, std::string> bind_address(const Address& own) {
    return attempt([&] { create_bound_id(own); });
}

Result<void, std::string> transfer_over_loopback(const Address& own) {
    return attempt([&] { pass_data_around(connect_over_loopback(own)); });
}

}  // namespace weft::command
