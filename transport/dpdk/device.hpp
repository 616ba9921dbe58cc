// What `dpdk.device` names: a PCI function or a virtual device, with its driver's arguments.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/settings/settings.hpp"

namespace weft::transport::dpdk {

struct Device {
    enum class Kind : std::uint8_t { pci, memif, af_packet, af_xdp, tap, virtio_user };

    Kind kind = Kind::pci;
    std::string name;                    // "0000:03:00.4" or "net_memif0"
    std::vector<std::string> arguments;  // "key=value"
    std::size_t buffer_size = 0;         // A buffer of this size holds any frame of `dpdk.mtu`.

    static Result<Device, std::string> parse(const DpdkSettings& settings);

    [[nodiscard]] std::optional<std::string> argument(std::string_view key) const;
    [[nodiscard]] bool uses_kernel_interface() const {
        return kind == Kind::af_packet || kind == Kind::af_xdp;
    }
    [[nodiscard]] bool is_memif_client() const { return kind == Kind::memif && argument("role") != "server"; }
    // Returns the name and the arguments as one string, as DPDK takes them.
    [[nodiscard]] std::string devargs() const;
};

}  // namespace weft::transport::dpdk
