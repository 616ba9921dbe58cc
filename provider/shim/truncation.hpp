// Finds the registered pages that are lost when a mapped file is truncated or has a hole punched in it.
#pragma once

#include <cstdint>

#include "provider/shim/memory.hpp"

namespace weft::shim {

// A path as `openat` takes it, or with an empty one the descriptor itself.
struct File {
    int at;
    const char* path = "";
};

// Adds the mappings of the pages that lie wholly within these bytes of the file. Keeps errno.
void add_file_pages(Change& change, File file, std::int64_t offset, std::int64_t length = INT64_MAX);
void add_fallocate(Change& change, int fd, int mode, std::int64_t offset, std::int64_t length);

// Makes a call that opens a file, and gives a descriptor or a stream.
template <typename Open>
auto open_truncating(bool truncates, File file, Open open) {
    if (!truncates || pages.empty()) return open();
    Change change;
    add_file_pages(change, file, 0);
    const auto opened = open();
    if constexpr (std::is_pointer_v<decltype(opened)>) {
        if (opened != nullptr) change.confirm();
    } else {
        if (opened >= 0) change.confirm();
    }
    return opened;
}

}  // namespace weft::shim
