// Reads `dpdk.device`, and fits its driver's buffers to the MTU.
#include "transport/dpdk/device.hpp"

#include <rte_pci.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"

namespace weft::transport::dpdk {
namespace {

constexpr std::size_t min_buffer_size = 2048;
constexpr std::size_t buffer_overhead = 128;  // Ethernet's header, and AF_PACKET's before it.

Result<Device::Kind, std::string> virtual_kind(std::string_view name) {
    using enum Device::Kind;
    constexpr std::array<std::pair<std::string_view, Device::Kind>, 5> drivers{{
        {"net_memif", memif},
        {"net_af_packet", af_packet},
        {"net_af_xdp", af_xdp},
        {"net_tap", tap},
        {"net_virtio_user", virtio_user},
    }};
    std::vector<std::string> names;
    for (const auto& [driver, kind] : drivers) {
        if (name.starts_with(driver)) return kind;
        names.emplace_back(driver);
    }
    return failure(
        fmt::format("dpdk.device names '{}', for which weft has no driver: give a PCI address, or {}", name,
                    join(names, ", ", " or ")));
}

// Sets the argument that sizes the driver's own buffers, or checks the user's value for it.
Result<void, std::string> fit_buffers(Device& device, std::string_view key, std::size_t mtu) {
    const auto given = device.argument(key);
    if (!given) {
        device.arguments.push_back(fmt::format("{}={}", key, device.buffer_size));
        return {};
    }
    const std::uint64_t size = parse_number(*given).value_or(0);
    if (size < mtu + buffer_overhead || size > device.buffer_size) {
        return failure(fmt::format("dpdk.device has {}={}, but dpdk.mtu {} needs {} to {}: leave {} out", key,
                                   *given, mtu, mtu + buffer_overhead, device.buffer_size, key));
    }
    return {};
}

}  // namespace

Result<Device, std::string> Device::parse(const DpdkSettings& settings) {
    const std::vector<std::string_view> words = split(settings.device, ",");
    if (words.empty()) {
        return failure(
            "dpdk.device is not set: give a PCI address such as 0000:03:00.4, or a virtual device "
            "such as net_af_packet0,iface=veth0");
    }
    Device device{.name = std::string{words[0]},
                  .arguments = {words.begin() + 1, words.end()},
                  .buffer_size = std::max(min_buffer_size, std::bit_ceil(settings.mtu + buffer_overhead))};

    if (rte_pci_addr address{}; rte_pci_addr_parse(device.name.c_str(), &address) == 0) {
        device.kind = Kind::pci;
        device.name = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", address.domain, address.bus, address.devid,
                                  address.function);
        return device;
    }
    const auto kind = virtual_kind(device.name);
    if (!kind) return failure(kind.error());
    device.kind = *kind;

    if (device.kind == Kind::memif) {
        WEFT_TRY(fit_buffers(device, "bsize", settings.mtu));
        // The driver wants the name to lie in a writable directory, even when it is abstract.
        if (!device.argument("socket")) device.arguments.emplace_back("socket=/tmp/weft-memif");
    } else if (device.kind == Kind::af_packet) {
        WEFT_TRY(fit_buffers(device, "framesz", settings.mtu));
        if (!device.argument("blocksz")) {
            device.arguments.push_back(
                fmt::format("blocksz={}", std::max<std::size_t>(getpagesize(), device.buffer_size)));
        }
    }
    return device;
}

std::optional<std::string> Device::argument(std::string_view key) const {
    for (const std::string& pair : arguments) {
        if (pair.starts_with(key) && pair[key.size()] == '=') return pair.substr(key.size() + 1);
    }
    return std::nullopt;
}

std::string Device::devargs() const { return arguments.empty() ? name : name + "," + join(arguments, ","); }

}  // namespace weft::transport::dpdk
