#include "tools/cli/command/preloadable.hpp"

#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <link.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "core/base/system.hpp"
#include "core/settings/spelling.hpp"

namespace weft::command {
namespace {

bool is_regular(const std::string& path, struct stat& status) {
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string find_program(const std::string& command) {
    if (command.find('/') != std::string::npos) return command;
    const char* directories = std::getenv("PATH");
    for (const std::string_view directory :
         split(directories != nullptr ? directories : "/bin:/usr/bin", ":")) {
        std::string path = fmt::format("{}/{}", directory, command);
        struct stat status{};
        if (is_regular(path, status) && access(path.c_str(), X_OK) == 0) return path;
    }
    return {};
}

template <typename Record>
std::optional<Record> read_at(const sys::Descriptor& file, std::uint64_t offset) {
    Record record{};
    const ssize_t size = pread(file.get(), &record, sizeof record, static_cast<off_t>(offset));
    return size == sizeof record ? std::optional{record} : std::nullopt;
}

bool has_soname(const sys::Descriptor& file, const ElfW(Phdr) & dynamic) {
    for (std::uint64_t offset = 0; offset < dynamic.p_filesz; offset += sizeof(ElfW(Dyn))) {
        const auto entry = read_at<ElfW(Dyn)>(file, dynamic.p_offset + offset);
        if (!entry || entry->d_tag == DT_NULL) break;
        if (entry->d_tag == DT_SONAME) return true;
    }
    return false;
}

// The dynamic linker names no interpreter either, but it has a soname, and does preload.
bool is_static(const std::string& path) {
    const sys::Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    const auto header = read_at<ElfW(Ehdr)>(file, 0);
    if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) return false;
    if (header->e_phentsize != sizeof(ElfW(Phdr)) || header->e_phnum == 0) return false;
    for (std::uint64_t index = 0; index < header->e_phnum; ++index) {
        const auto segment = read_at<ElfW(Phdr)>(file, header->e_phoff + index * sizeof(ElfW(Phdr)));
        if (!segment || segment->p_type == PT_INTERP) return false;
        if (segment->p_type == PT_DYNAMIC && has_soname(file, *segment)) return false;
    }
    return true;
}

// Returns what would start the program in the secure-execution mode of ld.so(8), or null.
const char* privilege_of(const std::string& path, const struct stat& status) {
    struct statvfs mount{};
    if (statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0) return nullptr;
    const bool may_gain = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1;
    vfs_ns_cap_data capabilities{};
    if (getuid() != 0 &&
        getxattr(path.c_str(), "security.capability", &capabilities, sizeof capabilities) > 0 &&
        (may_gain || (le32toh(capabilities.magic_etc) & VFS_CAP_FLAGS_EFFECTIVE) != 0)) {
        return "has file capabilities";
    }
    if (!may_gain) return nullptr;
    if ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) return "is setuid";
    if ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) return "is setgid";
    return nullptr;
}

}  // namespace

std::optional<std::string> why_not_preloadable(const std::string& command) {
    const std::string path = find_program(command);
    struct stat status{};
    if (!is_regular(path, status)) return std::nullopt;
    if (const char* privilege = privilege_of(path, status)) {
        return fmt::format(
            "{} {}, so neither it nor its children will see weft0: run a plain copy of it, or gain the "
            "privilege first, as in `sudo weft run COMMAND`",
            path, privilege);
    }
    if (!is_static(path)) return std::nullopt;
    return fmt::format(
        "{} is statically linked, so it will not see weft0, though programs that it starts can: link it "
        "with the shared libc and libibverbs",
        path);
}

}  // namespace weft::command
