// What the kernel says about this process's memory.
#pragma once

#include "core/bytes.hpp"
#include "core/interface.hpp"
#include "core/settings.hpp"
#include "core/system.hpp"

namespace weft {

class AddressSpace : Pinned {
public:
    explicit AddressSpace(MappingCheck method) : can_query_(method == MappingCheck::automatic) {}

    // Whether every byte of every range is mapped with these rights. Touches no page.
    // The error is `bad_address`, or what kept us from looking.
    Result<> check(std::span<const MutableBytes> ranges, bool for_writing);

    // The descriptor that we hold describes the parent.
    void after_fork() { maps_.close(); }

    // Makes the pages present, as an access would, but fails where an access would raise a signal.
    static bool fault_in(MutableBytes range, bool for_writing);

private:
    struct Mapping {
        std::uint64_t start = 0;
        std::uint64_t end = 0;
        bool readable = false;
        bool writable = false;
    };

    Result<Mapping> mapping_at(std::uint64_t address);
    Result<Mapping> query(std::uint64_t address);
    Result<Mapping> search_text(std::uint64_t address);
    Result<> read_text();

    sys::Descriptor maps_;
    bool can_query_;
    std::string text_;  // /proc/self/maps, read at most once for each check.
};

}  // namespace weft
