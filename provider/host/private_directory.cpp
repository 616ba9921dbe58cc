#include "provider/host/private_directory.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace weft::host {
namespace {

namespace fs = std::filesystem;

// libibverbs keeps a device's sysfs path in 256 bytes.
constexpr std::size_t longest_path = 160;

bool is_ours(const fs::path& directory) {
    struct stat status{};
    return stat(directory.c_str(), &status) == 0 && status.st_uid == geteuid();
}

// In a directory that anyone may write to and that is not sticky, anyone may swap ours for their own.
bool is_safe_parent(const fs::path& directory) {
    for (fs::path step = directory;; step = step.parent_path()) {
        struct stat status{};
        if (stat(step.c_str(), &status) != 0) return false;
        if ((status.st_mode & S_IWOTH) != 0 && (status.st_mode & S_ISVTX) == 0) return false;
        if (step == step.root_path()) return true;
    }
}

// Returns `parent` with its links resolved, or nothing if it will not do.
fs::path checked_parent(const fs::path& parent) {
    std::error_code error;
    const fs::path real = parent.is_absolute() ? fs::canonical(parent, error) : fs::path{};
    const bool usable = !real.empty() && real.native().size() <= longest_path && fits_in_a_list(real);
    return usable && is_safe_parent(real) ? real : fs::path{};
}

// Anyone can put a directory or a link under our name in /tmp first.
bool claim(const fs::path& directory) {
    mkdir(directory.c_str(), S_IRWXU);
    struct stat status{};
    return lstat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & (S_IRWXG | S_IRWXO)) == 0 && access(directory.c_str(), W_OK) == 0;
}

// After su or sudo these variables can name another user's directories, in which nothing may be created.
std::vector<fs::path> personal_parents(const Environment& environment) {
    std::vector<fs::path> parents{value_of(environment, "XDG_STATE_HOME")};
    const fs::path home = value_of(environment, "HOME");
    if (parents.front().empty() && home.is_absolute()) parents.front() = home / ".local/state";
    fs::path step;
    for (const fs::path& name : parents.front()) {
        const bool may_create = step.is_absolute() && is_ours(step);
        step /= name;
        if (may_create) mkdir(step.c_str(), S_IRWXU);
    }
    parents.emplace_back(value_of(environment, "XDG_RUNTIME_DIR"));
    std::erase_if(parents, [](const fs::path& parent) { return !is_ours(parent); });
    return parents;
}

}  // namespace

bool fits_in_a_list(const fs::path& path) {
    return path.native().find_first_of(" \t\n:;$") == std::string::npos;
}

std::string name_on_this_host(std::string_view kind, std::string_view subject) {
    utsname host{};
    uname(&host);
    struct stat network{};
    stat("/proc/thread-self/ns/net", &network);
    const std::string identity = fmt::format("{} {} {}", &host.nodename[0], network.st_ino, subject);
    return fmt::format("{}-{:016x}", kind, std::hash<std::string>{}(identity));
}

Result<fs::path, std::string> private_directory(const Environment& environment) {
    for (const fs::path& candidate : personal_parents(environment)) {
        const fs::path parent = checked_parent(candidate);
        if (!parent.empty() && claim(parent / "weft")) return parent / "weft";
    }
    const std::string name = fmt::format("weft-{}", geteuid());
    const std::string temporary = value_of(environment, "TMPDIR");
    for (const char* candidate : {temporary.c_str(), "/tmp", "/var/tmp", "/dev/shm"}) {
        const fs::path parent = checked_parent(candidate);
        if (!parent.empty() && claim(parent / name)) return parent / name;
    }
    return failure(
        fmt::format("found no private place for weft's files: {} is another user's or cannot be made, in "
                    "/tmp and elsewhere; set XDG_STATE_HOME to a directory of your own",
                    name));
}

}  // namespace weft::host
