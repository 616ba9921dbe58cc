#include "provider/host/device_list.hpp"

#include <fmt/core.h>

#include "provider/host/port_counters.hpp"
#include "provider/host/private_directory.hpp"

namespace weft::host {

DeviceList::DeviceList(Settings settings, Environment environment)
    : settings_(std::move(settings)), environment_(std::move(environment)) {
    for (const DeviceSpec& spec : devices_of(settings_))
        devices_.push_back({spec, static_cast<std::uint32_t>(devices_.size()), guid_of(spec)});
}

std::span<const ListedDevice> DeviceList::refresh() {
    const HostNetwork network = HostNetwork::read(settings_).value_or(HostNetwork{});
    for (ListedDevice& device : devices_) device.port = PortState::of(device.spec, network, device.port);
    return devices_;
}

Result<std::filesystem::path, std::string> DeviceList::refresh_counters() {
    refresh();
    auto directory = private_directory(environment_);
    if (!directory) return directory;
    for (ListedDevice& device : devices_) device.counted = PortCounters::sum(*directory, device.spec.name);
    return directory;
}

std::string DeviceList::identity() const {
    return fmt::format("{} {} {}", settings_.device, name_of(settings_.protocol),
                       settings_.transport == TransportKind::dpdk ? settings_.dpdk.address : "");
}

}  // namespace weft::host
