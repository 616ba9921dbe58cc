// Reads the process's mappings without allocating, and so from inside an allocator or a signal handler.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>

namespace weft::shim {

struct Mapping {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    bool is_shared = false;
    std::uint64_t offset = 0;
    dev_t device = 0;
    ino_t inode = 0;
};

class Maps {
public:
    Maps();
    Maps(const Maps&) = delete;
    Maps& operator=(const Maps&) = delete;
    ~Maps();

    [[nodiscard]] bool is_open() const { return fd_ >= 0; }
    // Mappings come in order of address.
    std::optional<Mapping> next();

private:
    char next_character();
    std::uint64_t next_number(unsigned base);

    long fd_;
    std::array<char, 512> buffer_{};
    long size_ = 0;
    long used_ = 0;
};

}  // namespace weft::shim
