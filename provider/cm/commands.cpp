#include "provider/cm/commands.hpp"

#include <fcntl.h>

#include "core/base/system.hpp"
#include "core/queues/observer.hpp"
#include "provider/check/check.hpp"
#include "provider/cm/id.hpp"
#include "provider/engine/event_wait.hpp"
#include "provider/verbs/strict.hpp"

namespace weft::provider::cm {
namespace {

// Commands and responses have grown at their ends over the years, so either may be shorter than ours.
struct Command {
    rdma_ucm_cmd_hdr header{};
    ByteView body;

    template <typename Arguments>
    [[nodiscard]] Arguments arguments() const {
        Arguments parsed{};
        std::memcpy(&parsed, body.data(), std::min(body.size(), sizeof parsed));
        return parsed;
    }

    template <typename Response>
    Result<> respond(std::uint64_t address, const Response& response) const {
        if (address == 0) return failure(std::errc::bad_address);
        std::memcpy(pointer_from(address), &response, std::min<std::size_t>(header.out, sizeof response));
        return {};
    }
};

// These two are not in the headers before rdma-core 60.
constexpr std::uint32_t write_event_command = 24;
struct WriteEventCommand {
    std::uint32_t id;
    std::uint32_t reserved;
    std::uint32_t event;
    std::uint32_t status;
    std::uint64_t argument;
};

class Interpreter {
public:
    Interpreter(Device& device, std::shared_ptr<CmChannel> channel, const Command& command)
        : device_(device), channel_(std::move(channel)), command_(command) {}

    Result<> run() {
        switch (command_.header.cmd) {
            case RDMA_USER_CM_CMD_CREATE_ID: return create_id(command_.arguments<rdma_ucm_create_id>());
            case RDMA_USER_CM_CMD_DESTROY_ID: return on_id(&Interpreter::destroy_id);
            case RDMA_USER_CM_CMD_BIND_IP: return on_id(&Interpreter::bind);
            case RDMA_USER_CM_CMD_RESOLVE_IP: return on_id(&Interpreter::resolve_address);
            case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return on_id(&Interpreter::resolve_route);
            case RDMA_USER_CM_CMD_QUERY_ROUTE: return on_id(&Interpreter::query_route);
            case RDMA_USER_CM_CMD_LISTEN: return on_id(&Interpreter::listen);
            case RDMA_USER_CM_CMD_CONNECT: return on_id(&Interpreter::connect);
            case RDMA_USER_CM_CMD_ACCEPT: return on_id(&Interpreter::accept);
            case RDMA_USER_CM_CMD_REJECT: return on_id(&Interpreter::reject);
            case RDMA_USER_CM_CMD_DISCONNECT: return on_id(&Interpreter::disconnect);
            case RDMA_USER_CM_CMD_INIT_QP_ATTR: return on_id(&Interpreter::qp_attributes);
            case RDMA_USER_CM_CMD_SET_OPTION: return on_id(&Interpreter::set_option);
            case RDMA_USER_CM_CMD_NOTIFY: return on_id(&Interpreter::notify);
            case RDMA_USER_CM_CMD_JOIN_IP_MCAST: return on_id(&Interpreter::join_group);
            case RDMA_USER_CM_CMD_LEAVE_MCAST: return leave_group(command_.arguments<rdma_ucm_destroy_id>());
            case RDMA_USER_CM_CMD_MIGRATE_ID: return migrate(command_.arguments<rdma_ucm_migrate_id>());
            case write_event_command: return on_id(&Interpreter::write_event);
            // librdmacm tries BIND once, with AF_IB. Refused, it keeps to the IP forms of its commands.
            default: return failure(std::errc::not_supported);
        }
    }

private:
    template <typename Arguments>
    Result<> on_id(Result<> (Interpreter::*handler)(Id&, const Arguments&)) {
        const auto arguments = command_.arguments<Arguments>();
        Id* id = Id::find(arguments.id);
        if (id == nullptr) return failure(std::errc::no_such_file_or_directory);
        if (&id->channel() != channel_.get()) return failure(std::errc::invalid_argument);
        return (this->*handler)(*id, arguments);
    }

    Result<> create_id(const rdma_ucm_create_id& arguments) {
        if (!replenish_oom_reserve()) return failure(std::errc::not_enough_memory);
        const auto space = static_cast<rdma_ucm_port_space>(arguments.ps);
        const auto type = static_cast<ibv_qp_type>(arguments.qp_type);
        auto connector = Id::first_connector(space, type);
        if (!connector) return failure(connector.error());
        Id* id = &Id::create(channel_, arguments.uid, std::move(*connector));
        id->set_kind(space, type);
        return command_.respond(arguments.response, rdma_ucm_create_id_resp{id->handle()});
    }

    Result<> destroy_id(Id& id, const rdma_ucm_destroy_id& arguments) {
        return command_.respond(arguments.response, rdma_ucm_destroy_id_resp{Id::destroy(id)});
    }

    Result<> join_group(Id& id, const rdma_ucm_join_ip_mcast& arguments) {
        return id.join_group(arguments.uid, Address::from_sockaddr(arguments.addr))
            .and_then([&](std::uint32_t handle) {
                return command_.respond(arguments.response, rdma_ucm_create_id_resp{handle});
            });
    }

    Result<> leave_group(const rdma_ucm_destroy_id& arguments) {
        return Id::leave_group(arguments.id).and_then([&](std::uint32_t delivered) {
            return command_.respond(arguments.response, rdma_ucm_destroy_id_resp{delivered});
        });
    }

    // The command is written to the new channel, and names the old one.
    Result<> migrate(const rdma_ucm_migrate_id& arguments) {
        Id* id = Id::find(arguments.id);
        if (id == nullptr) return failure(std::errc::no_such_file_or_directory);
        if (&id->channel() != device_.find_channel<CmChannel>(static_cast<int>(arguments.fd)).get())
            return failure(std::errc::invalid_argument);
        return command_.respond(arguments.response, rdma_ucm_migrate_resp{id->migrate(channel_)});
    }

    Result<> query_route(Id& id, const rdma_ucm_query& arguments) {
        rdma_ucm_query_route_resp response{};
        response.src_addr = id.connector().local().to_sockaddr();
        response.dst_addr = id.connector().remote().to_sockaddr();
        response.ibdev_index = UINT32_MAX;
        if (const Adapter* adapter = id.device()) {
            response.ibdev_index = adapter->index;
            response.node_guid = adapter->guid;
            response.port_num = port_number;
            response.ib_route[0].pkey = 0xffff;
            id.connector().describe_route(response);
            // librdmacm allocates the paths at every query, and would leak those of an earlier one.
            if (!id.has_route()) response.num_paths = 0;
        }
        return command_.respond(arguments.response, response);
    }

    Result<> qp_attributes(Id& id, const rdma_ucm_init_qp_attr& arguments) {
        if (arguments.qp_state > IBV_QPS_ERR) return failure(std::errc::invalid_argument);
        return id.connector()
            .qp_attributes(static_cast<ibv_qp_state>(arguments.qp_state), id.options())
            .and_then(
                [&](const ib_uverbs_qp_attr& found) { return command_.respond(arguments.response, found); });
    }

    Result<> bind(Id& id, const rdma_ucm_bind_ip& arguments) {
        return id.bind(Address::from_sockaddr(arguments.addr));
    }

    Result<> resolve_address(Id& id, const rdma_ucm_resolve_ip& arguments) {
        return id.resolve_address(Address::from_sockaddr(arguments.src_addr),
                                  Address::from_sockaddr(arguments.dst_addr),
                                  std::chrono::milliseconds{arguments.timeout_ms});
    }

    Result<> resolve_route(Id& id, const rdma_ucm_resolve_route& /*arguments*/) { return id.resolve_route(); }
    Result<> listen(Id& id, const rdma_ucm_listen& arguments) { return id.listen(arguments.backlog); }
    Result<> connect(Id& id, const rdma_ucm_connect& arguments) { return id.connect(arguments.conn_param); }
    Result<> disconnect(Id& id, const rdma_ucm_disconnect& /*arguments*/) { return id.disconnect(); }

    // An ACCEPT without parameters is the client's answer to CONNECT_RESPONSE.
    Result<> accept(Id& id, const rdma_ucm_accept& arguments) {
        return arguments.conn_param.valid != 0 ? id.accept(arguments.uid, arguments.conn_param)
                                               : id.establish();
    }

    Result<> reject(Id& id, const rdma_ucm_reject& arguments) {
        constexpr std::uint8_t by_consumer = 28;
        constexpr std::uint8_t option_not_supported = 35;  // rdma_reject_ece gives this reason.
        const std::uint8_t reason = arguments.reason != 0 ? arguments.reason : by_consumer;
        if (reason != by_consumer && reason != option_not_supported)
            return failure(std::errc::invalid_argument);
        return id.reject(std::as_bytes(std::span{arguments.private_data}).first(arguments.private_data_len),
                         reason);
    }

    Result<> notify(Id& id, const rdma_ucm_notify& arguments) {
        if (id.device() == nullptr || arguments.event != IBV_EVENT_COMM_EST)
            return failure(std::errc::invalid_argument);
        return id.connector().notify_established();
    }

    Result<> write_event(Id& id, const WriteEventCommand& arguments) {
        return id.write_event(CmEvent{arguments.event}, static_cast<int>(arguments.status),
                              arguments.argument);
    }

    Result<> set_option(Id& id, const rdma_ucm_set_option& arguments) {
        if (arguments.level != RDMA_OPTION_ID) return failure(std::errc::not_supported);
        const bool is_byte =
            arguments.optname == RDMA_OPTION_ID_TOS || arguments.optname == RDMA_OPTION_ID_ACK_TIMEOUT;
        if (arguments.optlen != (is_byte ? 1 : sizeof(int)) || arguments.optval == 0) {
            return failure(std::errc::invalid_argument);
        }
        const int value =
            is_byte ? *pointer_from<std::uint8_t>(arguments.optval) : *pointer_from<int>(arguments.optval);
        switch (arguments.optname) {
            case RDMA_OPTION_ID_TOS:
                id.options().type_of_service = static_cast<std::uint8_t>(value);
                return {};
            case RDMA_OPTION_ID_ACK_TIMEOUT:
                id.options().ack_timeout = static_cast<std::uint8_t>(value);
                return {};
            case RDMA_OPTION_ID_AFONLY: id.options().ipv6_only = value != 0; return {};
            case RDMA_OPTION_ID_REUSEADDR: id.options().reuse_address = value != 0; return {};
            default: return failure(std::errc::not_supported);
        }
    }

    Device& device_;
    std::shared_ptr<CmChannel> channel_;
    const Command& command_;
};

// Apart from what --check adds, GET_EVENT is the only command that waits. It does so without the lock.
Result<> get_event(int fd, const Command& command) {
    on_channel_watched(fd);
    std::vector<ThreadTurn> turns;
    WEFT_TRY(read_next_event<CmChannel>(fd, [&](CmChannel&, const Event& event) {
        if (event.type == CmEvent::disconnected) turns = event.subject->take_turns();
        return command.respond(command.arguments<rdma_ucm_get_event>().response, Id::deliver(event));
    }));
    (void)without_exceptions([&](Device&) -> Result<> {
        strict::delay_event();
        for (const ThreadTurn& turn : turns) turn.await();
        return {};
    });
    return {};
}

// Once the id is gone, librdmacm waits for its events' acknowledgements where nobody can see it.
Result<> check_acknowledgements(std::uint32_t handle) {
    const Instant overdue = Clock::now() + std::chrono::seconds{Observer::seconds_until_overdue};
    for (;;) {
        const auto missing = locked([&](Device&) -> Result<std::uint32_t> {
            const Id* id = Id::find(handle);
            return id != nullptr ? id->unacknowledged_events() : 0;
        });
        if (missing.value_or(0) == 0) return {};
        if (Clock::now() > overdue)
            return locked([&](Device&) { return check::on_cm_acknowledgements_overdue(*missing); });
        sys::sleep_for(std::chrono::milliseconds{1});
    }
}

Result<> execute(int fd, ByteView bytes) {
    Command command;
    if (bytes.size() < sizeof command.header) return failure(std::errc::invalid_argument);
    std::memcpy(&command.header, bytes.data(), sizeof command.header);
    command.body = bytes.subspan(sizeof command.header);
    if (command.header.cmd == RDMA_USER_CM_CMD_GET_EVENT) return get_event(fd, command);
    if (command.header.cmd == RDMA_USER_CM_CMD_DESTROY_ID && check::is_installed()) {
        WEFT_TRY(check_acknowledgements(command.arguments<rdma_ucm_destroy_id>().id));
    }
    WEFT_TRY(locked([&](Device& device) -> Result<> {
        const auto channel = device.find_channel<CmChannel>(fd);
        if (!channel) return failure(std::errc::bad_file_descriptor);
        return Interpreter{device, channel, command}.run();
    }));
    if (command.header.cmd == RDMA_USER_CM_CMD_DESTROY_ID && strict::is_on())
        sys::sleep_for(strict::destroying_an_id);
    return {};
}

}  // namespace

int open_channel(int flags) {
    const auto opened = locked([&](Device& device) {
        const auto channel = std::make_shared<CmChannel>();
        return device.open_channel(channel, shim::Claim::cm_channel, (flags & O_NONBLOCK) != 0).map([&] {
            return channel->fd();
        });
    });
    return value_or(opened, -1);
}

void on_channel_watched(int fd) {
    (void)locked([&](Device& device) -> Result<> {
        if (const auto channel = device.find_channel<CmChannel>(fd)) channel->on_watched();
        return {};
    });
}

ssize_t write_command(int fd, const void* command, size_t size) {
    return error_number(execute(fd, {static_cast<const std::byte*>(command), size})) == 0
               ? static_cast<ssize_t>(size)
               : -1;
}

}  // namespace weft::provider::cm
