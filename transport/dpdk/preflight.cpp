// The checks for each kind of device: its presence, its driver, permissions and hugepages.
#include "transport/dpdk/preflight.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>
#include <fstream>

#include "core/network/address.hpp"

namespace weft::transport::dpdk {
namespace {

namespace fs = std::filesystem;
using Check = Result<void, std::string>;

constexpr std::uint64_t needed_huge_kib = 64 * 1024;

bool kernel_has_address(const std::string& interface, const Address& address) {
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0) return false;
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner{list, freeifaddrs};
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
        sockaddr_in6 storage{};
        std::memcpy(&storage, entry->ifa_addr, sizeof(sockaddr_in));
        if (entry->ifa_name == interface && Address::from_sockaddr(storage) == address) return true;
    }
    return false;
}

Check check_interface(const Device& device, const DpdkSettings& settings) {
    const auto name = device.argument("iface");
    if (!name)
        return failure(fmt::format("dpdk.device names no interface: write {},iface=NAME", device.name));

    ifreq request{};
    name->copy(request.ifr_name, IFNAMSIZ - 1);
    const auto socket = sys::open_with(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!socket) return failure("cannot open a socket: " + log::describe(socket.error()));
    if (name->size() >= IFNAMSIZ || !sys::call(SYS_ioctl, socket->get(), SIOCGIFFLAGS, &request)) {
        return failure(
            fmt::format("dpdk.device names the interface '{}', which does not exist: see `ip link`", *name));
    }
    if ((request.ifr_flags & IFF_UP) == 0) {
        return failure(fmt::format("the interface {0} is down: run `ip link set {0} up`", *name));
    }
    if (sys::call(SYS_ioctl, socket->get(), SIOCGIFMTU, &request) &&
        std::cmp_less(request.ifr_mtu, settings.mtu)) {
        return failure(
            fmt::format("dpdk.mtu is {0}, but {1} has an MTU of {2}: lower it, or run "
                        "`ip link set {1} mtu {0}`",
                        settings.mtu, *name, request.ifr_mtu));
    }
    if (const auto own = Subnet::parse(settings.address); own && kernel_has_address(*name, own->address)) {
        return failure(
            fmt::format("the kernel has dpdk.address too, and would reset every connection: choose "
                        "another, or run `ip address del {} dev {}`",
                        settings.address, *name));
    }
    if (!sys::open_with(SYS_socket, AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)) {
        return failure(
            fmt::format("{} may not open {}: run as root or with CAP_NET_RAW, or use net_memif, which "
                        "needs neither",
                        device.name, *name));
    }
    return {};
}

Check check_hugepages(const DpdkSettings& settings) {
    if (settings.eal.find("--no-huge") != std::string::npos) return {};
    std::uint64_t free_kib = 0;
    std::error_code error;
    for (const auto& pool : fs::directory_iterator{"/sys/kernel/mm/hugepages", error}) {
        const std::string name = pool.path().filename();  // "hugepages-2048kB"
        std::uint64_t pages = 0;
        std::ifstream{pool.path() / "free_hugepages"} >> pages;
        free_kib += pages * std::strtoull(name.c_str() + name.find('-') + 1, nullptr, 10);
    }
    if (free_kib >= needed_huge_kib) return {};
    return failure(
        fmt::format("a PCI port needs {} MiB of hugepages, and {} MiB are free: as root, run "
                    "`sysctl vm.nr_hugepages=256`",
                    needed_huge_kib / 1024, free_kib / 1024));
}

Check check_vfio_group(const Device& device, const fs::path& function) {
    std::error_code error;
    const std::string group = fs::read_symlink(function / "iommu_group", error).filename();
    const fs::path unprotected = "/dev/vfio/noiommu-" + group;
    const fs::path node = fs::exists(unprotected, error) ? unprotected : fs::path{"/dev/vfio"} / group;
    const auto opened = sys::open_with(SYS_openat, AT_FDCWD, node.c_str(), O_RDWR | O_CLOEXEC);
    if (opened) return {};
    if (opened.error() == std::errc::device_or_resource_busy) {
        return failure(
            fmt::format("{} is in use by another process: `fuser {}` names it", device.name, node.native()));
    }
    return failure(fmt::format("cannot open {0} for {1} ({2}): run as root, or `chown $USER {0}`",
                               node.native(), device.name, log::describe(opened.error())));
}

Check check_pci(const Device& device, const DpdkSettings& settings) {
    const fs::path function = fs::path{"/sys/bus/pci/devices"} / device.name;
    std::error_code error;
    if (!fs::exists(function, error)) {
        return failure(
            fmt::format("dpdk.device is {}, but there is no such PCI device: see `lspci -D`", device.name));
    }
    const std::string driver = fs::read_symlink(function / "driver", error).filename();
    if (driver == "vfio-pci") {
        WEFT_TRY(check_vfio_group(device, function));
    } else if (driver != "uio_pci_generic" && driver != "igb_uio") {
        return failure(
            fmt::format("{0} is bound to {1}: as root, run `modprobe vfio-pci` and "
                        "`dpdk-devbind.py --bind=vfio-pci {0}`",
                        device.name, driver.empty() ? "no driver" : "the kernel's " + driver));
    }
    return check_hugepages(settings);
}

// Names the part of the device that two processes cannot share.
std::string exclusive_part(const Device& device) {
    if (device.kind == Device::Kind::memif) {
        return fmt::format("the {} end of {}", device.is_memif_client() ? "client" : "server",
                           device.argument("socket").value_or(""));
    }
    return device.argument("iface").value_or(device.argument("path").value_or(device.name));
}

// An abstract socket's name is held within one network namespace, as an interface is, and dies with us.
Result<sys::Descriptor, std::string> claim(const Device& device) {
    const std::string part = exclusive_part(device);
    sockaddr_un name{.sun_family = AF_UNIX};
    fmt::format("weft-dpdk-{:016x}", std::hash<std::string>{}(part))
        .copy(name.sun_path + 1, sizeof name.sun_path - 1);
    auto socket = sys::open_with(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!socket) return failure("cannot open a socket: " + log::describe(socket.error()));
    if (!sys::call(SYS_bind, socket->get(), &name, sizeof name)) {
        return failure(
            fmt::format("{} is in use by another process: a DPDK port serves one, so end that one or "
                        "set another dpdk.device",
                        part));
    }
    return std::move(*socket);
}

}  // namespace

Result<sys::Descriptor, std::string> check_and_claim(const Device& device, const DpdkSettings& settings) {
    if (device.uses_kernel_interface()) WEFT_TRY(check_interface(device, settings));
    if (device.kind == Device::Kind::pci) WEFT_TRY(check_pci(device, settings));
    return claim(device);
}

}  // namespace weft::transport::dpdk
