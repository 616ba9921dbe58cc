#include "provider/host/sysfs_tree.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "core/base/system.hpp"
#include "provider/host/private_directory.hpp"

namespace weft::host {
namespace {

namespace fs = std::filesystem;

// This maps from a path within the tree to the one line that the file holds.
using SysfsFiles = std::map<std::string, std::string, std::less<>>;

constexpr std::array per_gid_folders{"gids", "gid_attrs/types", "gid_attrs/ndevs"};
// Scripts expect these too. Nothing that they stand for can happen to weft.
constexpr std::array idle_counters{"VL15_dropped",
                                   "excessive_buffer_overrun_errors",
                                   "link_error_recovery",
                                   "local_link_integrity_errors",
                                   "port_rcv_constraint_errors",
                                   "port_rcv_remote_physical_errors",
                                   "port_rcv_switch_relay_errors",
                                   "port_xmit_constraint_errors",
                                   "symbol_error"};

std::string in_groups(std::uint64_t value) {
    return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", value >> 48, value >> 32 & 0xffff, value >> 16 & 0xffff,
                       value & 0xffff);
}

std::string contents_of(const fs::path& path) {
    const sys::Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    std::array<char, 256> text{};
    if (file) (void)sys::call(SYS_read, file.get(), text.data(), text.size() - 1);
    return text.data();
}

std::string folder_of(const ListedDevice& device) { return "class/infiniband/" + device.spec.name + "/"; }

SysfsFiles port_files(const ListedDevice& device) {
    const PortState& port = device.port;
    SysfsFiles files{
        {"cap_mask", fmt::format("{:#010x}", port.capabilities())},
        {"lid", fmt::format("{:#x}", port.lid())},
        {"lid_mask_count", "0"},
        {"link_layer", "Ethernet"},
        {"phys_state", port.is_up ? "5: LinkUp" : "3: Disabled"},
        {"pkeys/0", "0xffff"},
        {"rate", "100 Gb/sec (4X EDR)"},
        {"sm_lid", "0x0"},
        {"sm_sl", "0"},
        {"state", port.is_up ? "4: ACTIVE" : "1: DOWN"},
        // InfiniBand counts data in words of four bytes.
        {"counters/port_xmit_data", std::to_string(device.counted.out.bytes / 4)},
        {"counters/port_xmit_packets", std::to_string(device.counted.out.messages)},
        {"counters/port_rcv_data", std::to_string(device.counted.in.bytes / 4)},
        {"counters/port_rcv_packets", std::to_string(device.counted.in.messages)},
    };
    for (const char* name : idle_counters) files[fmt::format("counters/{}", name)] = "0";
    for (const auto& [name, value] : device.hardware_counters())
        files[fmt::format("hw_counters/{}", name)] = std::to_string(value);
    for (std::size_t index = 0; index < port.gid_table_length(); ++index) {
        const HostAddress gid = index < port.gids.size() ? port.gids[index] : HostAddress{};
        const auto ip = gid.address.mapped().ip;
        files[fmt::format("gids/{}", index)] =
            in_groups(load_be<std::uint64_t>(ip, 0)) + ":" + in_groups(load_be<std::uint64_t>(ip, 8));
        files[fmt::format("gid_attrs/types/{}", index)] = port.is_iwarp ? "IB/RoCE v1" : "RoCE v2";
        if (!gid.netdev.name.empty()) files[fmt::format("gid_attrs/ndevs/{}", index)] = gid.netdev.name;
    }
    return files;
}

SysfsFiles device_files(const ListedDevice& device) {
    const std::string& interface = device.port.netdev.name;
    const std::string numa_node = contents_of(fmt::format("/sys/class/net/{}/device/numa_node", interface));
    SysfsFiles files{
        {"board_id", "weft"},
        {"device/numa_node", numa_node.empty() ? "-1" : numa_node.substr(0, numa_node.find('\n'))},
        {"fw_ver", WEFT_VERSION},
        {"hca_type", "weft"},
        {"hw_rev", "0"},
        {"node_desc", "weft software RDMA device"},
        {"node_guid", in_groups(device.guid)},
        // ibstat passes over an RNIC, and an `auto` device is a channel adapter too.
        {"node_type", device.port.is_iwarp ? "4: RNIC" : "1: CA"},
        {"parent", interface},
        {"sys_image_guid", in_groups(device.guid)},
    };
    for (auto& [name, line] : port_files(device)) files["ports/1/" + name] = std::move(line);
    return files;
}

SysfsFiles all_files(std::span<const ListedDevice> devices) {
    SysfsFiles files{{"class/infiniband_verbs/abi_version", "6"},
                     {"class/misc/rdma_cm/abi_version", std::to_string(rdma_cm_abi)},
                     {"dev/infiniband/rdma_cm", ""}};
    for (const ListedDevice& device : devices) {
        const std::string node = "class/infiniband_verbs/" + device.node_name();
        files[node + "/abi_version"] = "1";
        files[node + "/dev"] = fmt::format("{}:{}", node_major, node_minor);
        files[node + "/ibdev"] = device.spec.name;
        files["dev/infiniband/" + device.node_name()] = "";
        for (auto& [name, line] : device_files(device)) files[folder_of(device) + name] = std::move(line);
    }
    return files;
}

// A file that is right is never touched, and another is replaced whole, since others may be reading it.
Result<void, std::string> put_line(const fs::path& root, std::string_view name, const std::string& line) {
    const fs::path path = root / name;
    const std::string text = line + '\n';
    if (contents_of(path) == text) return {};
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    std::string draft = root / ".XXXXXX";
    const sys::Descriptor file{error ? -1 : mkostemp(draft.data(), O_CLOEXEC)};
    if (file) errno = EFBIG;
    if (file && sys::may_grow_file_to(text.size()) &&
        write(file.get(), text.data(), text.size()) == std::ssize(text) && fchmod(file.get(), S_IRUSR) == 0 &&
        rename(draft.c_str(), path.c_str()) == 0) {
        return {};
    }
    const std::string cause = error ? error.message() : log::describe(std::errc{errno});
    if (file) unlink(draft.c_str());
    return failure(
        fmt::format("cannot write {}: {}; XDG_STATE_HOME chooses another place", path.native(), cause));
}

void remove_old_gids(const fs::path& root, const ListedDevice& device, const SysfsFiles& files) {
    for (const char* folder : per_gid_folders) {
        for (std::size_t index = device.port.gids.size();; ++index) {
            const std::string name = fmt::format("{}ports/1/{}/{}", folder_of(device), folder, index);
            if (!files.contains(name) && unlink((root / name).c_str()) != 0) break;
        }
    }
}

}  // namespace

// Every file is checked, and not only those that can change, because cleaners of /tmp remove files singly.
Result<fs::path, std::string> update_sysfs_tree(DeviceList& list, std::string_view wanted) {
    const auto directory = list.refresh_counters();
    if (!directory) return directory;
    const fs::path root = *directory / name_on_this_host("sysfs", list.identity());
    const SysfsFiles files = all_files(list.devices());
    if (const auto file = files.find(wanted); file != files.end())
        return put_line(root, wanted, file->second).map([&] { return root; });
    for (const auto& [name, line] : files) WEFT_TRY(put_line(root, name, line));
    for (const ListedDevice& device : list.devices()) remove_old_gids(root, device, files);
    return root;
}

}  // namespace weft::host
