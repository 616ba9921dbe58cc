// The devices as a process that only looks at them sees them, through sysfs or netlink.
#pragma once

#include <filesystem>

#include "core/network/port_state.hpp"
#include "core/queues/counters.hpp"
#include "core/settings/setting_variables.hpp"

namespace weft::host {

// Every device node is /dev/null underneath.
inline constexpr unsigned node_major = 1;
inline constexpr unsigned node_minor = 3;
inline constexpr unsigned rdma_cm_abi = 4;

struct ListedDevice {
    DeviceSpec spec;
    std::uint32_t index = 0;
    std::uint64_t guid = 0;
    PortState port;
    PortTally counted;

    [[nodiscard]] std::string node_name() const { return "uverbs" + std::to_string(index); }
    // rdma_cm's connections decide the type, since libraries ask it to learn what those can do.
    [[nodiscard]] bool is_channel_adapter() const { return spec.protocol == ProtocolKind::roce; }
    [[nodiscard]] NamedCounts hardware_counters() const {
        return {{"tx_bytes", counted.out.bytes},
                {"tx_messages", counted.out.messages},
                {"rx_bytes", counted.in.bytes},
                {"rx_messages", counted.in.messages}};
    }
};

class DeviceList {
public:
    DeviceList(Settings settings, Environment environment);

    // Looks at the host again.
    std::span<const ListedDevice> refresh();
    // The same, with the counters. Returns the private directory of the process's present user.
    Result<std::filesystem::path, std::string> refresh_counters();

    [[nodiscard]] std::span<const ListedDevice> devices() const { return devices_; }
    // This differs between lists that would show different devices.
    [[nodiscard]] std::string identity() const;

private:
    Settings settings_;
    Environment environment_;
    std::vector<ListedDevice> devices_;
};

}  // namespace weft::host
