#include "tools/cli/command/sysfs_tree.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/utsname.h>

#include <algorithm>

#include "core/base/system.hpp"
#include "core/network/gid_table.hpp"
#include "core/network/vendor.hpp"

namespace weft::command {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view device_directory = "class/infiniband/weft0/";

// A locally administered MAC address that follows the host's name, so that two hosts differ.
std::uint64_t hardware_address() {
    utsname host{};
    uname(&host);
    constexpr std::uint64_t locally_administered = 0x02ULL << 40;
    return locally_administered | (std::hash<std::string_view>{}(host.nodename) & 0xff'ffff'ffff);
}

std::string in_groups(std::uint64_t value) {
    return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", value >> 48, value >> 32 & 0xffff, value >> 16 & 0xffff,
                       value & 0xffff);
}

// The files of the device's own directory that do not depend on the protocol.
SysfsFiles common_files(std::uint64_t mac) {
    const std::string guid = in_groups(guid_from(mac));
    return {
        {"board_id", "weft"},
        {"fw_ver", WEFT_VERSION},
        {"node_desc", "weft software RDMA device"},
        {"node_guid", guid},
        {"sys_image_guid", guid},
        {"ports/1/link_layer", "Ethernet"},
        {"ports/1/phys_state", "5: LinkUp"},
        {"ports/1/state", "4: ACTIVE"},
        {"ports/1/pkeys/0", "0xffff"},
    };
}

// As in Linux, an iWARP port has one GID, which is its MAC address followed by zeros.
SysfsFiles iwarp_files(std::uint64_t mac) {
    return {
        {"node_type", "4: RNIC"},
        {"ports/1/gids/0", in_groups(mac << 16) + ":" + in_groups(0)},
        {"ports/1/gid_attrs/types/0", "IB/RoCE v1"},
    };
}

// A RoCEv2 GID is an IP address. The provider reads its table from these files too.
SysfsFiles roce_files(const Settings& settings) {
    SysfsFiles files{{"node_type", "1: CA"}};
    std::vector<Gid> table = gid_table(settings);
    table.emplace_back();  // A card's table has free slots, and programs must cope with them.
    for (std::size_t index = 0; const auto& [address, interface] : table) {
        const auto gid = address.mapped().ip;
        files[fmt::format("ports/1/gids/{}", index)] =
            in_groups(load_be<std::uint64_t>(gid, 0)) + ":" + in_groups(load_be<std::uint64_t>(gid, 8));
        files[fmt::format("ports/1/gid_attrs/types/{}", index)] = "RoCE v2";
        if (!interface.empty()) files[fmt::format("ports/1/gid_attrs/ndevs/{}", index)] = interface;
        ++index;
    }
    return files;
}

SysfsFiles protocol_files(const Settings& settings, std::uint64_t mac) {
    switch (settings.protocol) {
        case ProtocolKind::iwarp: return iwarp_files(mac);
        case ProtocolKind::roce: return roce_files(settings);
    }
    return {};
}

bool holds(const fs::path& path, const std::string& line) {
    const sys::Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    std::string found(line.size() + 2, '\0');
    found.resize(
        static_cast<std::size_t>(std::max<ssize_t>(read(file.get(), found.data(), found.size()), 0)));
    return found == line + '\n';
}

Result<void, std::string> write_line(const fs::path& path, const std::string& line) {
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error)
        return failure(fmt::format("cannot make {}: {}", path.parent_path().native(), error.message()));
    const sys::Descriptor file{open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
    const std::string text = line + '\n';
    if (file && write(file.get(), text.data(), text.size()) == std::ssize(text)) return {};
    return failure(fmt::format("cannot write {}: {}", path.native(), log::describe(std::errc{errno})));
}

}  // namespace

SysfsFiles describe_device(const Settings& settings) {
    SysfsFiles files{
        {"class/infiniband_verbs/abi_version", "6"},
        {"class/infiniband_verbs/uverbs0/abi_version", "1"},
        {"class/infiniband_verbs/uverbs0/dev", "1:3"},  // /dev/null stands in for the device node.
        {"class/infiniband_verbs/uverbs0/ibdev", "weft0"},
        {"class/misc/rdma_cm/abi_version", "4"},
    };
    const std::uint64_t mac = hardware_address();
    for (const SysfsFiles& part : {common_files(mac), protocol_files(settings, mac)}) {
        for (const auto& [name, line] : part) files[std::string{device_directory} + name] = line;
    }
    return files;
}

Result<fs::path, std::string> write_sysfs_tree(const fs::path& directory, const SysfsFiles& files) {
    std::string contents;
    for (const auto& [name, line] : files) contents += fmt::format("{}\n{}\n", name, line);
    const fs::path root = directory / fmt::format("sysfs-{:016x}", std::hash<std::string>{}(contents));

    // Every file is checked on every run, because cleaners of /tmp remove old files one by one. A file that
    // is right is never touched: libibverbs takes a new time on the device's directory for a new device.
    const auto is_right = [&](const auto& file) { return holds(root / file.first, file.second); };
    if (std::ranges::all_of(files, is_right)) return root;

    const sys::Descriptor lock{open((directory / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)};
    flock(lock.get(), LOCK_EX);  // Where locks do not work, racing runs still write the same bytes.
    for (const auto& file : files) {
        if (is_right(file)) continue;
        const auto written = write_line(root / file.first, file.second);
        if (!written) return failure(written.error() + "; XDG_STATE_HOME chooses another place");
    }
    return root;
}

}  // namespace weft::command
