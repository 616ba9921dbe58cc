// The interfaces that iWARP and RoCE implement for verbs and rdma_cm. Every call is under the worker's lock.
#pragma once

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <memory>
#include <string_view>

#include "core/network/address.hpp"
#include "core/queues/queue_pair.hpp"
#include "core/settings/refusal.hpp"
#include "provider/engine/adapters.hpp"

namespace weft::provider {

class WorkerRef;

inline constexpr std::uint32_t max_address_handles = 1 << 20;

struct AddressHandle : ibv_ah {
    Path path;
};

// Refuses a feature that only a protocol with datagrams has.
inline auto needs_roce(const char* what) {
    return refuse(std::errc::not_supported,
                  "iWARP has no {}: run with `--protocol auto` or `--protocol roce`", what);
}

inline auto refuse_request(const QueuePair& qp, const SendRequest& request, const char* reason,
                           std::errc code = std::errc::invalid_argument) {
    return refuse(code, "QP {} refused request {:#x}: {}", qp.number(), request.id, reason);
}

// Refuses a Read or an atomic on a connected QP whose ORD is 0.
inline Result<> check_read_depth(const QueuePair& qp, const SendRequest& request, std::uint8_t depth) {
    if (!request.awaits_response() || depth != 0) return {};
    return refuse_request(qp, request,
                          "its ORD (max_rd_atomic) is 0; a Read or atomic needs initiator_depth here and "
                          "responder_resources at the peer");
}

// The protocol's side of one QP.
class QpDriver : public Interface {
public:
    // Checks an ibv_modify_qp. Returns the state that the QP is to enter, normally `next`. EINPROGRESS
    // means that the peer's link address is being looked up.
    virtual Result<ibv_qp_state> check_modify(const ibv_qp_attr& attributes, int mask, ibv_qp_state next) = 0;
    // The attributes have been stored and the QP is in its new state, flushed if that is ERR.
    virtual void on_modified() = 0;
    // Corrects what ibv_query_qp is about to report.
    virtual void describe(ibv_qp_attr& /*attributes*/) const {}
    // Returns the current or the last peer, if any. On RoCE, the address has no port.
    [[nodiscard]] virtual Address peer() const = 0;
    [[nodiscard]] virtual DataPath path() const = 0;  // It too is the current or the last one.
    // A RoCE QP must be on the first worker.
    [[nodiscard]] virtual ProtocolKind protocol() const = 0;
    // It is null unless the QP was connected by an address vector.
    [[nodiscard]] virtual const Path* route_to_peer() const { return nullptr; }
    // Whether this is a forked child, and the QP's traffic has stayed with the parent.
    [[nodiscard]] virtual bool is_inherited() const = 0;
    // Brings up to date those of the QP's counters that are kept elsewhere.
    virtual void update_counters() {}
    // The device has put the QP in the error state for a reason that is not the protocol's.
    virtual void on_fatal(std::string_view reason) = 0;
    // Breaks the way to the peer, until the QP is reset. Returns false if there is none.
    virtual bool cut(std::string_view reason) = 0;

    // Applies the protocol's own rules to a request that is being posted.
    virtual Result<> admit(const ibv_send_wr& posted, SendRequest& request) = 0;
    virtual void on_posted() = 0;

    virtual Result<> attach_group(const ibv_gid& /*group*/) { return needs_roce("multicast"); }
    virtual Result<> detach_group(const ibv_gid& /*group*/) { return needs_roce("multicast"); }
};

// The values are librdmacm's, whose header cannot be included beside the kernel's.
enum class CmEvent : std::uint32_t {
    addr_resolved,
    addr_error,
    route_resolved,
    route_error,
    connect_request,
    connect_response,
    connect_error,
    unreachable,
    rejected,
    established,
    disconnected,
    multicast_join = 12,
    addr_change = 14,
    timewait_exit,
    user = 18,
    internal,
};

using ConnectionParameters = rdma_ucm_conn_param;
using DatagramParameters = rdma_ucm_ud_param;

inline ByteView private_data_of(const ConnectionParameters& parameters) {
    return std::as_bytes(std::span{parameters.private_data}).first(parameters.private_data_len);
}

// `data` must fit.
template <typename Parameters>
Parameters with_private_data(Parameters parameters, ByteView data) {
    copy_bytes(std::as_writable_bytes(std::span{parameters.private_data}), data);
    parameters.private_data_len = static_cast<std::uint8_t>(data.size());
    return parameters;
}

// librdmacm reads one or the other, by the id's type of QP.
struct EventParameters {
    EventParameters() = default;
    EventParameters(const ConnectionParameters& connection) { either.conn = connection; }
    EventParameters(const DatagramParameters& datagram) { either.ud = datagram; }
    explicit EventParameters(std::uint64_t argument) { std::memcpy(&either, &argument, sizeof argument); }

    decltype(rdma_ucm_event_resp::param) either{.ud = {}};
};

struct CmOptions {
    std::uint8_t type_of_service = 0;
    std::optional<bool> ipv6_only;  // Binding gives it the host's default.
    bool reuse_address = false;
    std::optional<std::uint8_t> ack_timeout;
};

class Connector;

// Neither call destroys or calls back into the connector that makes it.
class CmEvents : public Interface {
public:
    // Read depths are in the view of whoever gets the event.
    virtual void report(CmEvent event, int status = 0, const EventParameters& parameters = {}) = 0;
    // A listener reports a new connector, which gets an id of its own. If the backlog is full, the connector
    // is dropped instead, and the result is false.
    virtual bool report_request(std::unique_ptr<Connector> connector, const EventParameters& parameters) = 0;
};

// The protocol's side of one rdma_cm id. The id has checked that each call suits its state, and that Read
// depths are within the device's limits. Destroying a connector rejects or closes whatever it holds.
class Connector : public Interface {
public:
    void set_events(CmEvents& events) { events_ = &events; }

    [[nodiscard]] virtual ProtocolKind protocol() const = 0;
    [[nodiscard]] const Address& local() const { return local_; }
    [[nodiscard]] const Address& remote() const { return remote_; }
    virtual void describe_route(rdma_ucm_query_route_resp& /*route*/) const {}
    virtual Result<> bind(const Address& local, const CmOptions& options) = 0;
    // Sets the peer of a bound connector. `source` is the local address on the route to `remote`.
    virtual void aim(const Address& source, const Address& remote, const CmOptions& /*options*/) {
        if (local_.is_wildcard()) local_ = source.with_port(local_.port);
        remote_ = remote;
    }
    virtual Result<> listen(const CmOptions& options) = 0;

    // This ends in `connect_response`, which the application answers with `establish`, or in an error event.
    virtual Result<> connect(const ConnectionParameters& parameters, const CmOptions& options) = 0;
    virtual Result<> establish() = 0;
    virtual Result<> accept(const ConnectionParameters& parameters) = 0;
    // The reason is one of the InfiniBand connection manager's.
    virtual Result<> reject(ByteView private_data, std::uint8_t reason) = 0;
    // The application says that the peer's data has arrived before the last message of the set-up.
    virtual Result<> notify_established() { return {}; }
    virtual Result<> disconnect() = 0;

    // Returns what ibv_modify_qp needs to bring this connection's QP into `state`.
    virtual Result<ib_uverbs_qp_attr> qp_attributes(ibv_qp_state state, const CmOptions& options) = 0;

    // Returns how to send to the group.
    virtual Result<DatagramParameters> join(const Address& /*group*/, const CmOptions& /*options*/) {
        return needs_roce("multicast");
    }
    virtual void leave(const Address& /*group*/) {}

protected:
    [[nodiscard]] CmEvents& events() const { return *events_; }

    Address local_;
    Address remote_;

private:
    CmEvents* events_ = nullptr;
};

// What an RC QP can do on every protocol, as a set of `ibv_qp_create_send_ops_flags`.
inline std::uint64_t common_send_operations(const Settings& settings) {
    return IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |
           IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_LOCAL_INV |
           (settings.immediate_data ? IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM : 0) |
           (settings.atomics ? IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD : 0) |
           (settings.max_mw != 0 ? IBV_QP_EX_WITH_BIND_MW : 0);
}

class Protocol : public Interface {
public:
    // Adds the device attributes that depend on the protocol.
    virtual void describe(ibv_device_attr_ex& /*device*/) const {}
    [[nodiscard]] virtual ibv_port_attr port_attributes(const Adapter& adapter) const = 0;
    // Returns a set of `ibv_qp_create_send_ops_flags`.
    [[nodiscard]] virtual std::uint64_t send_operations(ibv_qp_type type) const = 0;
    virtual Result<> check_qp_type(ibv_qp_type type) = 0;
    // Returns the top byte that a new QP's number must have, or 0 if any number will do.
    virtual Result<std::uint8_t> qp_number_prefix(ibv_qp_type /*type*/) { return 0; }
    // `attributes` is what ibv_query_qp reports. It and the QP outlive the driver.
    virtual std::unique_ptr<QpDriver> make_driver(Adapter& adapter, QueuePair& qp, const WorkerRef& worker,
                                                  ibv_qp_type type, ibv_qp_attr& attributes) = 0;
    virtual Result<std::unique_ptr<Connector>> make_connector(rdma_ucm_port_space space,
                                                              ibv_qp_type type) = 0;
    virtual Result<Path> path_of(const Adapter& /*adapter*/, const ibv_ah_attr& /*vector*/) {
        return needs_roce("address handles");
    }
    // Appends what this protocol counts.
    virtual void count(NamedCounts& /*counts*/) const {}
    // While paused for exit or exec, no request may complete before its peer has acknowledged it.
    virtual void set_paused(bool /*paused*/) {}
    // Blocks for a bounded time while the packets that the protocol itself holds leave the process.
    virtual void drain() {}
    // Ends the protocol's connections, because the process is exiting.
    virtual void finish() {}
    virtual void after_fork_in_child() {}
};

}  // namespace weft::provider
