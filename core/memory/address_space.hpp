// Checks with the kernel that a range of this process's memory is mapped with the rights that are needed.
#pragma once

#include "core/base/bytes.hpp"
#include "core/base/interface.hpp"
#include "core/base/system.hpp"
#include "core/memory/region.hpp"
#include "core/settings/settings.hpp"

namespace weft {

class AddressSpace : NonMovable {
public:
    explicit AddressSpace(MappingCheck method) : can_query_(method == MappingCheck::automatic) { reopen(); }

    // Checks that every byte is mapped with these rights, and lies within its file if it has one. The error
    // is `bad_address`, or whatever prevented the check.
    Result<> check(MutableBytes range, bool for_writing);
    // Checks the first `length` bytes of a page list in the same way.
    Result<> check(const PageList& list, std::uint64_t length, bool for_writing);

    // The descriptor that we hold describes the parent.
    void after_fork() {
        maps_.close();
        reopen();
    }

    // Makes the pages present, as an access would, but fails where an access would raise a signal.
    static bool fault_in(MutableBytes range, bool for_writing);

private:
    struct Mapping {
        std::uint64_t start = 0;
        std::uint64_t end = 0;
        bool readable = false;
        bool writable = false;
        bool has_file = false;
    };

    void reopen();
    template <typename AllRuns>
    Result<> check_runs(AllRuns all_runs, std::uint64_t length, bool for_writing, bool prefers_touching);
    Result<> check_part(std::uint64_t address, std::uint64_t length, bool for_writing);
    Result<> leave_mapping();
    Result<Mapping> mapping_at(std::uint64_t address);
    Result<Mapping> query(std::uint64_t address);
    Result<Mapping> search_text(std::uint64_t address);
    Result<> read_text();

    sys::Descriptor maps_;  // It is opened early and kept, because the program may call chroot.
    bool can_query_;
    // These hold what the current check has learnt so far.
    Mapping last_;
    std::uint64_t highest_in_last_ = 0;
    std::string text_;
};

}  // namespace weft
