#include "provider/shim/maps.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

namespace weft::shim {

// libc's own open, read and close are cancellation points, and the callers are not.
Maps::Maps() : fd_(syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)) {}

Maps::~Maps() {
    if (is_open()) syscall(SYS_close, fd_);
}

// Returns 0 at the end of the file.
char Maps::next_character() {
    if (used_ >= size_) {
        used_ = 0;
        size_ = syscall(SYS_read, fd_, buffer_.data(), buffer_.size());
    }
    return size_ > 0 ? buffer_[used_++] : '\0';
}

// Also takes the character that follows the number.
std::uint64_t Maps::next_number(unsigned base) {
    for (std::uint64_t number = 0;;) {
        const char digit = next_character();
        const bool is_letter = digit >= 'a' && digit <= 'f';
        if (!is_letter && (digit < '0' || digit > '9')) return number;
        number = number * base + (is_letter ? digit - 'a' + 10 : digit - '0');
    }
}

// A line is "start-end rwxs offset major:minor inode name".
std::optional<Mapping> Maps::next() {
    Mapping mapping;
    mapping.start = next_number(16);
    mapping.end = next_number(16);
    if (mapping.end == 0) return std::nullopt;
    for (char flag = 0; (flag = next_character()) > ' ';) mapping.is_shared = flag == 's';
    mapping.offset = next_number(16);
    const auto major = static_cast<unsigned>(next_number(16));
    mapping.device = makedev(major, static_cast<unsigned>(next_number(16)));
    mapping.inode = next_number(10);
    for (char rest = ' '; rest != '\n' && rest != '\0';) rest = next_character();
    return mapping;
}

}  // namespace weft::shim
