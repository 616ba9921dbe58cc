#include "provider/shim/truncation.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>

#include "provider/shim/interpose.hpp"
#include "provider/shim/maps.hpp"

namespace weft::shim {
namespace {

void add_mappings_of(Change& change, const struct stat& file, std::uint64_t first, std::uint64_t end) {
    Maps maps;
    while (const auto mapping = maps.next()) {
        if (mapping->inode != file.st_ino || mapping->device != file.st_dev) continue;
        const std::uint64_t from = std::max(first, mapping->offset);
        const std::uint64_t to = std::min(end, mapping->offset + (mapping->end - mapping->start));
        if (from < to) change.add(PageRange::around(mapping->start + (from - mapping->offset), to - from));
    }
}

int confirmed(Change& change, int result) {
    if (result == 0) change.confirm();
    return result;
}

}  // namespace

void add_file_pages(Change& change, File file, std::int64_t offset, std::int64_t length) {
    if (pages.empty() || offset < 0 || length <= 0) return;
    const int saved = errno;
    const auto page = static_cast<std::uint64_t>(getpagesize());
    const std::uint64_t first = (offset + page - 1) / page * page;
    const std::uint64_t end = (static_cast<std::uint64_t>(offset) + length) / page * page;
    struct stat status{};
    if (syscall(SYS_newfstatat, file.at, file.path, &status, AT_EMPTY_PATH) == 0 && S_ISREG(status.st_mode) &&
        first < std::min<std::uint64_t>(end, status.st_size)) {
        add_mappings_of(change, status, first, end);
    }
    errno = saved;
}

void add_fallocate(Change& change, int fd, int mode, std::int64_t offset, std::int64_t length) {
    if ((mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) != 0)
        add_file_pages(change, {fd}, offset, length);
    if ((mode & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE)) != 0)
        add_file_pages(change, {fd}, offset);
}

#define WEFT_INTERPOSE_TRUNCATION(size)                                                                 \
    WEFT_INTERPOSE(int, ftruncate##size, int fd, off_t length) {                                        \
        Change change;                                                                                  \
        add_file_pages(change, {fd}, length);                                                           \
        return confirmed(change, next_ftruncate##size()(fd, length));                                   \
    }                                                                                                   \
    WEFT_INTERPOSE(int, truncate##size, const char* path, off_t length) {                               \
        Change change;                                                                                  \
        add_file_pages(change, {AT_FDCWD, path}, length);                                               \
        return confirmed(change, next_truncate##size()(path, length));                                  \
    }                                                                                                   \
    WEFT_INTERPOSE(int, fallocate##size, int fd, int mode, off_t offset, off_t length) {                \
        Change change;                                                                                  \
        add_fallocate(change, fd, mode, offset, length);                                                \
        return confirmed(change, next_fallocate##size()(fd, mode, offset, length));                     \
    }                                                                                                   \
    WEFT_INTERPOSE(int, creat##size, const char* path, mode_t mode) {                                   \
        return open_truncating(true, {AT_FDCWD, path}, [&] { return next_creat##size()(path, mode); }); \
    }                                                                                                   \
    WEFT_INTERPOSE(FILE*, freopen##size, const char* path, const char* mode, FILE* stream) {            \
        const File file = path != nullptr ? File{AT_FDCWD, path} : File{fileno(stream)};                \
        return open_truncating(*mode == 'w', file,                                                      \
                               [&] { return next_freopen##size()(path, mode, stream); });               \
    }

WEFT_INTERPOSE_TRUNCATION()
WEFT_INTERPOSE_TRUNCATION(64)

// glibc opens the object by a call that the shim does not see.
WEFT_INTERPOSE(int, shm_open, const char* name, int flags, mode_t mode) {
    const auto open = [&] { return next_shm_open()(name, flags, mode); };
    if ((flags & O_TRUNC) == 0) return open();
    std::array<char, sizeof "/dev/shm/" + NAME_MAX + 1> path{};
    std::snprintf(path.data(), path.size(), "/dev/shm/%s", name);
    return open_truncating(true, {AT_FDCWD, path.data()}, open);
}

}  // namespace weft::shim
