// Redirects /dev/infiniband and /sys/class/infiniband to the tree that the host module generates.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "provider/shim/interpose.hpp"
#include "provider/shim/modules.hpp"
#include "provider/shim/truncation.hpp"

namespace weft::shim {
namespace {

constexpr std::string_view device_folder = "/dev/infiniband";
constexpr std::string_view verbs_nodes = "/dev/infiniband/uverbs";
constexpr const char* cm_node = "/dev/infiniband/rdma_cm";
constexpr std::string_view sysfs_class = "/class/infiniband";  // The prefix also covers _verbs.

// The host module's own calls go to the tree as it is.
[[gnu::tls_model("initial-exec")]] thread_local bool is_inside_host_module;

bool begins_with(const char* path, std::string_view prefix) {
    return path != nullptr && std::strncmp(path, prefix.data(), prefix.size()) == 0;
}

// Returns the path within the tree, or null. SYSFS_PATH may have been made by another user or another host.
const char* within_tree(const char* path) {
    if (path == nullptr || *path != '/' || is_inside_host_module) return nullptr;
    if (begins_with(path, device_folder)) return path + 1;
    const char* rest = std::strstr(path, sysfs_class.data());
    if (rest == nullptr) return nullptr;
    const std::string_view root{path, rest};
    return root == "/sys" || root == saved_variable("SYSFS_PATH") ? rest + 1 : nullptr;
}

// libibverbs opens only the nodes that exist, and must be able to even where no tree can be written.
bool is_node(const char* path) {
    if (!begins_with(path, device_folder) || is_inside_host_module) return false;
    if (std::strcmp(path, cm_node) == 0) return true;
    const Host* host = begins_with(path, verbs_nodes) ? host_module() : nullptr;
    return host != nullptr && host->has_node(path + device_folder.size() + 1);
}

// This is not inlined, so that no other call pays for the buffer on its stack.
template <typename Call>
[[gnu::noinline]] auto in_generated_tree(const char* rest, Call call) {
    std::array<char, PATH_MAX> moved{};
    const int error = errno;
    is_inside_host_module = true;
    const Host* host = host_module();
    const bool found = host != nullptr && host->locate(rest, moved.data(), moved.size());
    is_inside_host_module = false;
    errno = error;
    return call(found ? moved.data()
                      : "");  // The empty path gives ENOENT: the kernel's own devices are hidden.
}

template <typename Call>
auto redirected(const char* path, Call call) {
    const char* rest = within_tree(path);
    if (rest == nullptr) return call(path);
    return is_node(path) ? call("/dev/null") : in_generated_tree(rest, call);
}

template <typename Open>
int open_path(int at, const char* path, int flags, Open open) {
    if (begins_with(path, cm_node) && is_node(path)) {
        if (provider() != nullptr) return provider()->open_cm_channel(flags);
        errno = ENODEV;
        return -1;
    }
    const int fd =
        open_truncating((flags & O_TRUNC) != 0, {at, path}, [&] { return redirected(path, open); });
    if (fd >= 0 && is_node(path)) claim(fd, Claim::verbs_device);
    return fd;
}

}  // namespace

// The mode is passed only when a file may be created.
#define WEFT_MODE_AFTER(flags)                                                           \
    va_list rest;                                                                        \
    va_start(rest, flags);                                                               \
    const bool creates = ((flags) & O_CREAT) != 0 || ((flags) & O_TMPFILE) == O_TMPFILE; \
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;                              \
    va_end(rest)

// This defines the plain call, the `at` call, and the two that _FORTIFY_SOURCE substitutes.
#define WEFT_INTERPOSE_OPEN(size)                                                                   \
    WEFT_INTERPOSE(int, open##size, const char* path, int flags, ...) {                             \
        WEFT_MODE_AFTER(flags);                                                                     \
        return open_path(AT_FDCWD, path, flags,                                                     \
                         [&](const char* to) { return next_open##size()(to, flags, mode); });       \
    }                                                                                               \
    WEFT_INTERPOSE(int, openat##size, int at, const char* path, int flags, ...) {                   \
        WEFT_MODE_AFTER(flags);                                                                     \
        return open_path(at, path, flags,                                                           \
                         [&](const char* to) { return next_openat##size()(at, to, flags, mode); }); \
    }                                                                                               \
    WEFT_INTERPOSE(int, __open##size##_2, const char* path, int flags) {                            \
        return open_path(AT_FDCWD, path, flags,                                                     \
                         [&](const char* to) { return next___open##size##_2()(to, flags); });       \
    }                                                                                               \
    WEFT_INTERPOSE(int, __openat##size##_2, int at, const char* path, int flags) {                  \
        return open_path(at, path, flags,                                                           \
                         [&](const char* to) { return next___openat##size##_2()(at, to, flags); }); \
    }

WEFT_INTERPOSE_OPEN()
WEFT_INTERPOSE_OPEN(64)

// `arguments` passes the parameters on, with `to` in place of `path`.
#define WEFT_REDIRECT(Return, name, arguments, ...)                                       \
    WEFT_INTERPOSE(Return, name, __VA_ARGS__) {                                           \
        return redirected(path, [&](const char* to) { return next_##name() arguments; }); \
    }

using Filter = int (*)(const dirent*);
using Order = int (*)(const dirent**, const dirent**);

WEFT_REDIRECT(int, stat, (to, status), const char* path, struct stat* status)
WEFT_REDIRECT(int, stat64, (to, status), const char* path, struct stat* status)
WEFT_REDIRECT(int, lstat, (to, status), const char* path, struct stat* status)
WEFT_REDIRECT(int, lstat64, (to, status), const char* path, struct stat* status)
WEFT_REDIRECT(int, fstatat, (at, to, status, flags), int at, const char* path, struct stat* status, int flags)
WEFT_REDIRECT(int, fstatat64, (at, to, status, flags), int at, const char* path, struct stat* status,
              int flags)
WEFT_REDIRECT(int, statx, (at, to, flags, mask, status), int at, const char* path, int flags, unsigned mask,
              struct statx* status)
WEFT_REDIRECT(int, access, (to, mode), const char* path, int mode)
WEFT_REDIRECT(int, faccessat, (at, to, mode, flags), int at, const char* path, int mode, int flags)
WEFT_REDIRECT(int, euidaccess, (to, mode), const char* path, int mode)
WEFT_REDIRECT(int, eaccess, (to, mode), const char* path, int mode)
WEFT_REDIRECT(int, chdir, (to), const char* path)
WEFT_REDIRECT(ssize_t, getxattr, (to, name, value, size), const char* path, const char* name, void* value,
              size_t size)
WEFT_REDIRECT(ssize_t, lgetxattr, (to, name, value, size), const char* path, const char* name, void* value,
              size_t size)
WEFT_REDIRECT(ssize_t, listxattr, (to, list, size), const char* path, char* list, size_t size)
WEFT_REDIRECT(ssize_t, llistxattr, (to, list, size), const char* path, char* list, size_t size)
WEFT_REDIRECT(ssize_t, readlinkat, (at, to, buffer, size), int at, const char* path, char* buffer,
              size_t size)
WEFT_REDIRECT(DIR*, opendir, (to), const char* path)
WEFT_REDIRECT(int, scandir, (to, list, filter, order), const char* path, dirent*** list, Filter filter,
              Order order)
WEFT_REDIRECT(int, scandir64, (to, list, filter, order), const char* path, dirent*** list, Filter filter,
              Order order)
WEFT_REDIRECT(ssize_t, readlink, (to, buffer, size), const char* path, char* buffer, size_t size)
WEFT_REDIRECT(char*, realpath, (to, buffer), const char* path, char* buffer)
WEFT_REDIRECT(char*, __realpath_chk, (to, buffer, size), const char* path, char* buffer, size_t size)

// Which of stat and __xstat glibc exports depends on its release.
static int stat_directly(int at, const char* path, struct stat* status, int flags) {
    return redirected(path, [&](const char* to) {
        return static_cast<int>(syscall(SYS_newfstatat, at, to, status, flags));
    });
}

// libc's glob calls none of the functions above, unless it is given them.
#define WEFT_INTERPOSE_GLOB(name)                                                                \
    WEFT_INTERPOSE(int, name, const char* pattern, int flags, int (*on_error)(const char*, int), \
                   glob_t* found) {                                                              \
        if (within_tree(pattern) == nullptr || (flags & GLOB_ALTDIRFUNC) != 0)                   \
            return next_##name()(pattern, flags, on_error, found);                               \
        found->gl_opendir = [](const char* path) -> void* { return shim_opendir(path); };        \
        found->gl_readdir = [](void* folder) { return readdir(static_cast<DIR*>(folder)); };     \
        found->gl_closedir = [](void* folder) { closedir(static_cast<DIR*>(folder)); };          \
        found->gl_stat = [](const char* path, struct stat* status) {                             \
            return stat_directly(AT_FDCWD, path, status, 0);                                     \
        };                                                                                       \
        found->gl_lstat = [](const char* path, struct stat* status) {                            \
            return stat_directly(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);                   \
        };                                                                                       \
        return next_##name()(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);                 \
    }

WEFT_INTERPOSE_GLOB(glob)
WEFT_INTERPOSE_GLOB(glob64)

#define WEFT_INTERPOSE_FOPEN(name)                                                                         \
    WEFT_INTERPOSE(FILE*, name, const char* path, const char* mode) {                                      \
        return redirected(path, [&](const char* to) {                                                      \
            return open_truncating(*mode == 'w', {AT_FDCWD, to}, [&] { return next_##name()(to, mode); }); \
        });                                                                                                \
    }

WEFT_INTERPOSE_FOPEN(fopen)
WEFT_INTERPOSE_FOPEN(fopen64)

// Programs built against glibc before 2.33 call these. In a later one, dlsym may not find them.
#define WEFT_INTERPOSE_OLD_STAT(name, at, flags, arguments, ...)                          \
    WEFT_INTERPOSE(int, name, int version, __VA_ARGS__) {                                 \
        if (!exists(next_##name())) return stat_directly(at, path, status, flags);        \
        return redirected(path, [&](const char* to) { return next_##name() arguments; }); \
    }
#define WEFT_INTERPOSE_OLD_STATS(size)                                                             \
    WEFT_INTERPOSE_OLD_STAT(__xstat##size, AT_FDCWD, 0, (version, to, status), const char* path,   \
                            struct stat* status)                                                   \
    WEFT_INTERPOSE_OLD_STAT(__lxstat##size, AT_FDCWD, AT_SYMLINK_NOFOLLOW, (version, to, status),  \
                            const char* path, struct stat* status)                                 \
    WEFT_INTERPOSE_OLD_STAT(__fxstatat##size, at, flags, (version, at, to, status, flags), int at, \
                            const char* path, struct stat* status, int flags)

WEFT_INTERPOSE_OLD_STATS()
WEFT_INTERPOSE_OLD_STATS(64)

}  // namespace weft::shim
