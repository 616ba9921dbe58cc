// An rdma_cm id: its state, which is the same for every protocol, and the channel that its events go to.
#pragma once

#include <unordered_set>

#include "core/queues/snapshot.hpp"
#include "provider/engine/device.hpp"
#include "provider/engine/thread_turn.hpp"

namespace weft::provider::cm {

class Id;

struct Event {
    Id* owner;    // The event counts as this id's. For a connection request, that is the listener.
    Id* subject;  // For a connection request, the subject is the new id.
    CmEvent type;
    int status;
    EventParameters parameters;
    std::uint32_t membership = 0;  // A multicast event counts as its membership's, not as the id's.

    void count_as_read() const;
};

class CmChannel final : public EventChannel<Event>, public std::enable_shared_from_this<CmChannel> {
public:
    // As with the kernel's, closing a channel destroys its ids.
    void on_closed() override;
    // The application waits for the channel's events, so it means to serve the listeners that it inherited.
    void on_watched();

private:
    friend class Id;

    std::unordered_set<std::uint32_t> handles_;
    pid_t watched_by_ = 0;  // This is the ID of a process, not of a thread.
};

class Id final : public CmEvents {
public:
    static Id& create(std::shared_ptr<CmChannel> channel, std::uint64_t user,
                      std::unique_ptr<Connector> connector);
    static Id* find(std::uint32_t handle);
    // Returns how many of its events the application has read, and so must acknowledge.
    static std::uint32_t destroy(Id& id);
    // Until an id has an address, it has the connector of the first device that has its port space.
    static Result<std::unique_ptr<Connector>> first_connector(rdma_ucm_port_space space, ibv_qp_type type);
    static void on_address_gone(const Address& address);
    static void list(std::vector<weft::stats::ResourceRow>& rows);

    [[nodiscard]] std::uint32_t handle() const { return handle_; }
    [[nodiscard]] const CmChannel& channel() const { return *channel_; }
    [[nodiscard]] Connector& connector() const { return *connector_; }
    // Returns how many events rdma_destroy_id would wait for, as far as we can tell.
    [[nodiscard]] std::uint32_t unacknowledged_events() const;
    CmOptions& options() { return options_; }
    void set_kind(rdma_ucm_port_space space, ibv_qp_type type);
    // Returns the device whose context librdmacm is to give the id, or null.
    [[nodiscard]] const Adapter* device() const;
    [[nodiscard]] bool has_route() const { return state_ >= State::route_resolved; }

    Result<> bind(const Address& local);
    Result<> resolve_address(const Address& local, Address remote, Duration timeout);
    Result<> resolve_route();
    Result<> listen(std::uint32_t backlog);
    Result<> connect(const ConnectionParameters& parameters);
    Result<> accept(std::uint64_t user, const ConnectionParameters& parameters);
    Result<> establish();
    Result<> reject(ByteView private_data, std::uint8_t reason);
    // Queues an event of the application's own.
    Result<> write_event(CmEvent event, int status, std::uint64_t argument);
    Result<> disconnect();
    // Returns the handle of the membership.
    Result<std::uint32_t> join_group(std::uint64_t user, const Address& group);
    // Returns how many of the membership's events the application has read.
    static Result<std::uint32_t> leave_group(std::uint32_t membership);
    // Moves the id and its unread events to `channel`. Returns how many events have been read.
    std::uint32_t migrate(const std::shared_ptr<CmChannel>& channel);

    // In a forked child, a listener takes its port over once the process that held it has exited.
    void take_over_if_inherited();

    // Returns the threads that were busy with the QP when it was disconnected. DISCONNECTED waits for them.
    std::vector<ThreadTurn> take_turns() { return std::exchange(turns_, {}); }
    // Counts the event as read, and puts it in librdmacm's terms.
    static rdma_ucm_event_resp deliver(const Event& event);

    void report(CmEvent event, int status = 0, const EventParameters& parameters = {}) override;
    bool report_request(std::unique_ptr<Connector> connector, const EventParameters& parameters) override;

private:
    friend struct Event;

    enum class State : std::uint8_t {
        idle,
        bound,
        listening,
        address_resolved,
        route_resolved,
        connecting,
        responded,  // The peer has accepted, and the application has yet to establish.
        requested,  // A peer has asked, and the application has yet to answer.
        connected,
        finished,
    };

    // rdma_resolve_addr is waiting for a neighbour.
    struct Resolution {
        Address remote;
        Instant begun;
        Duration timeout;
        Timer timer;
    };

    Id(std::uint32_t handle, std::uint64_t user, std::unique_ptr<Connector> connector);
    Result<> expect(State state, const char* call) const;
    Result<> open_connectors(const Address& local, std::optional<ProtocolKind> only = {});
    Result<> listen_on_connectors();
    [[nodiscard]] Result<> check_port(const Address& local, bool may_share) const;
    [[nodiscard]] Result<> check_port_is_up() const;
    void release_port();
    void try_to_resolve();
    Result<bool> aim_at(const Address& remote);
    [[nodiscard]] bool is_inherited() const { return owner_ != Device::get().process(); }
    Result<> reopen_if_inherited();
    void try_to_take_over();
    void start_turns();
    void join(std::shared_ptr<CmChannel> channel);
    void push(const Event& event);
    std::vector<Event> withdraw_events();

    std::uint32_t handle_;
    std::uint64_t user_;  // librdmacm's pointer. A requested id has none until it is accepted.
    std::unique_ptr<Connector> connector_;
    // On a wildcard address, an id also has the port in the other protocol, if a device speaks that.
    std::unique_ptr<Connector> other_connector_;
    const Adapter* adapter_ = nullptr;
    std::optional<BoundAddress> bound_;
    std::vector<sys::Descriptor> announcements_;
    std::unique_ptr<Resolution> resolution_;
    std::shared_ptr<CmChannel> channel_;
    CmOptions options_;
    std::vector<std::uint32_t> memberships_;
    State state_ = State::idle;
    std::uint32_t events_delivered_ = 0;
    std::uint32_t unread_events_ = 0;  // An event counts once for its owner, and once for its subject.
    std::uint32_t backlog_ = 0;
    std::uint32_t unread_requests_ = 0;
    rdma_ucm_port_space space_ = RDMA_PS_TCP;
    ibv_qp_type type_ = IBV_QPT_RC;
    std::uint32_t qp_number_ = 0;
    pid_t closer_ = 0;  // The thread that called rdma_disconnect.
    std::vector<ThreadTurn> turns_;
    pid_t owner_ = Device::get().process();  // The process that holds its port or its connection.
    std::unique_ptr<Timer> takeover_;
    Duration waited_for_owner_{};
    bool is_datagram_ = false;
    bool asked_for_any_port_ = false;
    bool has_warned_of_backlog_ = false;
};

}  // namespace weft::provider::cm
