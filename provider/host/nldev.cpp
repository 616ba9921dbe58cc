#include "provider/host/nldev.hpp"

#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_netlink.h>

#include "provider/host/resources.hpp"

namespace weft::host {
namespace {

using netlink::Writer;

class Request {
public:
    Request(DeviceList& list, ByteView message, Replies& replies)
        : list_(list),
          header_(netlink::read_as<nlmsghdr>(message)),
          attributes_(message.subspan(sizeof header_)),
          replies_(replies) {}

    void answer() {
        const Result<> done = run();
        const bool ends_dump = done && is_dump();
        if (done && !ends_dump && (header_.nlmsg_flags & NLM_F_ACK) == 0) return;
        Writer end = replies_.begin(header_, ends_dump ? NLMSG_DONE : NLMSG_ERROR,
                                    ends_dump ? NLM_F_MULTI : NLM_F_CAPPED);
        ends_dump ? end.append(0) : end.append(nlmsgerr{done ? 0 : -static_cast<int>(done.error()), header_});
        replies_.add(end);
    }

private:
    [[nodiscard]] bool is_dump() const { return (header_.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP; }
    [[nodiscard]] unsigned command() const { return RDMA_NL_GET_OP(header_.nlmsg_type); }
    [[nodiscard]] std::optional<std::uint32_t> number(std::uint16_t type) const {
        const auto found = netlink::find_attribute(attributes_, type);
        return found ? std::optional{netlink::read_as<std::uint32_t>(*found)} : std::nullopt;
    }

    template <typename Fill>
    Result<> reply(Fill fill) {
        Writer message = replies_.begin(header_, header_.nlmsg_type, is_dump() ? NLM_F_MULTI : 0);
        fill(message);
        replies_.add(message);
        return {};
    }

    template <typename Fill>
    void reply_about(const ListedDevice& device, Fill fill) {
        (void)reply([&](Writer& message) {
            message.add(RDMA_NLDEV_ATTR_DEV_INDEX, device.index)
                .add_text(RDMA_NLDEV_ATTR_DEV_NAME, device.spec.name);
            fill(message, device);
        });
    }

    // A dump that names no device is about all of them.
    template <typename Visit>
    Result<> for_devices(Visit visit) {
        const auto index = number(RDMA_NLDEV_ATTR_DEV_INDEX);
        if ((index ? *index >= list_.devices().size() : !is_dump()) ||
            number(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(port_number) != port_number) {
            return failure(std::errc::invalid_argument);
        }
        for (const ListedDevice& device : list_.devices()) {
            if (index.value_or(device.index) == device.index) visit(device);
        }
        return {};
    }

    template <typename Fill>
    Result<> describe_each(Fill fill) {
        return for_devices([&](const ListedDevice& device) { reply_about(device, fill); });
    }

    Result<> run() {
        if (RDMA_NL_GET_CLIENT(header_.nlmsg_type) != RDMA_NL_NLDEV)
            return failure(std::errc::invalid_argument);
        switch (command()) {
            case RDMA_NLDEV_CMD_GET: return describe_each(add_device);
            case RDMA_NLDEV_CMD_PORT_GET: list_.refresh(); return describe_each(add_port);
            case RDMA_NLDEV_CMD_SYS_GET: return reply(add_system);
            case RDMA_NLDEV_CMD_GET_CHARDEV: return describe_node();
            case RDMA_NLDEV_CMD_STAT_GET:
            case RDMA_NLDEV_CMD_STAT_GET_STATUS: return describe_counters();
            case RDMA_NLDEV_CMD_RES_GET:
                return describe_each(
                    [found = Resources::gather()](Writer& message, const ListedDevice& device) {
                        found.add_summary(message, device.spec.name);
                    });
            default: return list_resources();
        }
    }

    static void add_device(Writer& message, const ListedDevice& device) {
        message.add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{port_number});
        message.add_text(RDMA_NLDEV_ATTR_FW_VERSION, WEFT_VERSION);
        message.add(RDMA_NLDEV_ATTR_NODE_GUID, device.guid).add(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, device.guid);
        message.add(RDMA_NLDEV_ATTR_DEV_NODE_TYPE,
                    static_cast<std::uint8_t>(device.is_channel_adapter() ? 1 : 4));
        message.add_text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, device.is_channel_adapter() ? "roce" : "iw");
    }

    static void add_port(Writer& message, const ListedDevice& device) {
        const PortState& port = device.port;
        message.add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{port_number});
        message.add(RDMA_NLDEV_ATTR_PORT_STATE, port.state())
            .add(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, port.physical_state());
        if (port.lid() != 0) message.add(RDMA_NLDEV_ATTR_LID, std::uint32_t{port.lid()});
        if (port.netdev.index == 0) return;
        message.add(RDMA_NLDEV_ATTR_NDEV_INDEX, port.netdev.index)
            .add_text(RDMA_NLDEV_ATTR_NDEV_NAME, port.netdev.name);
    }

    // weft pins no page, so fork needs no precautions.
    static void add_system(Writer& message) {
        message.add(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, std::uint8_t{1})
            .add(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, std::uint8_t{1});
    }

    Result<> describe_node() {
        const auto node = [&](const std::string& name, std::uint64_t abi) {
            return reply([&](Writer& message) {
                message.add(RDMA_NLDEV_ATTR_CHARDEV, std::uint64_t{node_major << 8 | node_minor});
                message.add(RDMA_NLDEV_ATTR_CHARDEV_ABI, abi).add_text(RDMA_NLDEV_ATTR_CHARDEV_NAME, name);
                message.add(RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, std::uint32_t{RDMA_DRIVER_UNKNOWN});
            });
        };
        const auto text = netlink::read_as<std::array<char, 8>>(
            netlink::find_attribute(attributes_, RDMA_NLDEV_ATTR_CHARDEV_TYPE).value_or(ByteView{}));
        const std::string_view type{text.data(), strnlen(text.data(), text.size())};
        if (type == "rdma_cm") return node("rdma_cm", rdma_cm_abi);
        if (type != "uverbs") return failure(std::errc::no_such_file_or_directory);
        return for_devices([&](const ListedDevice& device) { (void)node(device.node_name(), 1); });
    }

    Result<> describe_counters() {
        // No counter is bound to a QP or a region.
        if (number(RDMA_NLDEV_ATTR_STAT_RES))
            return is_dump() ? Result<>{} : failure(std::errc::not_supported);
        (void)list_.refresh_counters();
        return describe_each([](Writer& message, const ListedDevice& device) {
            message.add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{port_number});
            message.nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, [&] {
                for (const NamedCount& count : device.hardware_counters()) {
                    message.nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY, [&] {
                        message.add_text(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, std::string{count.name});
                        message.add(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, count.value);
                    });
                }
            });
        });
    }

    Result<> list_resources() {
        if (!Resources::is_listing(command()) || !is_dump()) return failure(std::errc::not_supported);
        const Resources found = Resources::gather();
        return for_devices([&](const ListedDevice& device) {
            found.list(command(), device.spec.name, [&](const Resources::Fill& fill) {
                reply_about(device, [&](Writer& message, const ListedDevice&) { fill(message); });
            });
        });
    }

    DeviceList& list_;
    nlmsghdr header_;
    ByteView attributes_;
    Replies& replies_;
};

}  // namespace

// As from the kernel, the message that ends an answer comes alone: libraries expect a read for it.
void Replies::add(Writer& message) {
    constexpr std::size_t largest_datagram = 4000;
    const ByteView bytes = message.finish();
    const auto is_part = [](ByteView one) {
        const auto header = netlink::read_as<nlmsghdr>(one);
        return (header.nlmsg_flags & NLM_F_MULTI) != 0 && header.nlmsg_type != NLMSG_DONE;
    };
    if (datagrams.empty() || !is_part(bytes) || !is_part(datagrams.back()) ||
        datagrams.back().size() + bytes.size() > largest_datagram)
        datagrams.emplace_back();
    datagrams.back().insert(datagrams.back().end(), bytes.begin(), bytes.end());
}

void answer_nldev(DeviceList& list, ByteView requests, Replies& replies) {
    for (;;) {
        const std::uint32_t length = netlink::read_as<nlmsghdr>(requests).nlmsg_len;
        if (length < sizeof(nlmsghdr) || length > requests.size()) return;
        Request{list, requests.first(length), replies}.answer();
        requests = netlink::skip(requests, length);
    }
}

}  // namespace weft::host
