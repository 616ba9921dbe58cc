#include "core/memory/address_space.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/ioctl.h>
#include <linux/mman.h>

#include <array>
#include <charconv>
#include <string_view>

namespace weft {
namespace {

// The argument of the PROCMAP_QUERY ioctl of Linux 6.11, which Debian 12's headers lack.
struct MapQuery {
    std::uint64_t size = sizeof(MapQuery);
    std::uint64_t flags = 0;
    std::uint64_t address = 0;
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t rights = 0;
    std::uint64_t page_size = 0;
    std::uint64_t offset = 0;
    std::uint64_t inode = 0;
    std::array<std::uint64_t, 4> not_asked_for{};
};
constexpr unsigned long procmap_query = _IOWR('f', 17, MapQuery);
constexpr std::uint64_t query_readable = 1;
constexpr std::uint64_t query_writable = 2;

std::uint64_t page_size() {
    static const auto size = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    return size;
}

// These two operations on a futex read its word, or add nothing to it, and wake no thread that minds.
Result<long> touch_word(std::uint64_t address, bool for_writing) {
    const std::uint32_t unused = 0;
    if (for_writing)
        return sys::call(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address,
                         FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
    const auto read = sys::call(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);
    return read == failure(std::errc::resource_unavailable_try_again) ? 0 : read;
}

Result<long> populate(std::uint64_t address, std::uint64_t length, bool for_writing) {
    const std::uint64_t start = address - address % page_size();
    static const bool has_advice = sys::call(SYS_madvise, 0L, 0L, MADV_POPULATE_READ).has_value();
    if (has_advice) {
        return sys::call(SYS_madvise, start, address + length - start,
                         for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
    }
    if (address + length < address) return failure(std::errc::bad_address);
    for (std::uint64_t page = start; page < address + length; page += page_size())
        WEFT_TRY(touch_word(page, for_writing));
    return 0;
}

bool fits_in_memory(std::uint64_t length) {
    static const auto pages = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES));
    return length / page_size() < pages;
}

}  // namespace

void AddressSpace::reopen() {
    auto opened = sys::open_with(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (opened) maps_ = std::move(*opened);
}

// Without PROCMAP_QUERY, touching a few pages is far quicker than reading the text of /proc/self/maps.
Result<> AddressSpace::check(MutableBytes range, bool for_writing) {
    constexpr std::size_t few_pages = std::size_t{256} * 1024;
    return check_runs([&](auto visit) { return range.empty() || visit(range); }, range.size(), for_writing,
                      range.size() <= few_pages);
}

// This is on the data path, so its cost must not depend on how many mappings the process has.
Result<> AddressSpace::check(const PageList& list, std::uint64_t length, bool for_writing) {
    return check_runs([&](auto visit) { return list.all_runs(length, visit); }, length, for_writing, true);
}

template <typename AllRuns>
Result<> AddressSpace::check_runs(AllRuns all_runs, std::uint64_t length, bool for_writing,
                                  bool prefers_touching) {
    const auto touch = [&] { return all_runs([&](MutableBytes run) { return fault_in(run, for_writing); }); };
    // Device memory cannot be touched in this way, so after a failure the mappings are checked too.
    if (!can_query_ && prefers_touching && fits_in_memory(length) && touch()) return {};

    last_ = {};
    text_.clear();
    // Any thread may have ended since, even the main one, and the text is there only while its thread lives.
    if (!maps_ || !can_query_) reopen();
    Result<> outcome;
    const bool all_are_mapped = all_runs([&](MutableBytes run) {
        outcome = check_part(address_of(run.data()), run.size(), for_writing);
        return outcome.has_value();
    });
    if (all_are_mapped) return leave_mapping();
    if (outcome.error() == std::errc::bad_address) return outcome;

    // /proc cannot be read, so every page is faulted in, as a card's driver does.
    if (!fits_in_memory(length)) return failure(std::errc::not_enough_memory);
    return touch() ? Result<>{} : failure(std::errc::bad_address);
}

Result<> AddressSpace::check_part(std::uint64_t address, std::uint64_t length, bool for_writing) {
    const std::uint64_t end = address + length;
    if (end < address) return failure(std::errc::bad_address);
    for (; address < end; address = last_.end) {
        if (address < last_.start || address >= last_.end) {
            WEFT_TRY(leave_mapping());
            const auto found = mapping_at(address);
            if (!found) return failure(found.error());
            last_ = *found;
            if (!(for_writing ? last_.writable : last_.readable)) return failure(std::errc::bad_address);
        }
        highest_in_last_ = std::max(highest_in_last_, std::min(end, last_.end) - 1);
    }
    return {};
}

// A mapping may reach past its file's end. If the highest page that is wanted does not, none does.
Result<> AddressSpace::leave_mapping() {
    const std::uint64_t highest = std::exchange(highest_in_last_, 0);
    const bool would_raise_sigbus =
        last_.has_file && populate(highest, 1, false) == failure(std::errc::bad_address);
    return would_raise_sigbus ? failure(std::errc::bad_address) : Result<>{};
}

Result<AddressSpace::Mapping> AddressSpace::mapping_at(std::uint64_t address) {
    if (can_query_) {
        const auto mapping = query(address);
        if (mapping || mapping.error() == std::errc::bad_address) return mapping;
        if (maps_) can_query_ = false;
    }
    return search_text(address);
}

Result<AddressSpace::Mapping> AddressSpace::query(std::uint64_t address) {
    MapQuery query{.address = address};
    if (const auto done = sys::call(SYS_ioctl, maps_.get(), procmap_query, &query); !done) {
        const bool unmapped = done.error() == std::errc::no_such_file_or_directory;
        return failure(unmapped ? std::errc::bad_address : done.error());
    }
    return Mapping{query.start, query.end, (query.rights & query_readable) != 0,
                   (query.rights & query_writable) != 0, query.inode != 0};
}

Result<> AddressSpace::read_text() {
    constexpr std::size_t step = 4096;
    for (;;) {
        const std::size_t known = text_.size();
        text_.resize(known + step);
        const auto size = sys::call(SYS_pread64, maps_.get(), &text_[known], step, known);
        text_.resize(known + static_cast<std::size_t>(size.value_or(0)));
        if (!size) return failure(size.error());
        if (*size == 0) return known != 0 ? Result<>{} : failure(std::errc::no_such_process);
    }
}

// Each line begins "start-end rwxp offset device inode", and the lines are in order of address.
Result<AddressSpace::Mapping> AddressSpace::search_text(std::uint64_t address) {
    if (text_.empty()) WEFT_TRY(read_text());
    for (std::string_view rest = text_; !rest.empty();) {
        const std::size_t newline = rest.find('\n');
        if (newline == std::string_view::npos) break;
        const std::string_view line = rest.substr(0, newline);
        rest.remove_prefix(newline + 1);

        Mapping mapping;
        const char* dash = std::from_chars(line.begin(), line.end(), mapping.start, 16).ptr;
        const char* space = std::from_chars(dash + 1, line.end(), mapping.end, 16).ptr;
        if (address < mapping.start) break;
        if (address >= mapping.end) continue;
        mapping.readable = space[1] == 'r';
        mapping.writable = space[2] == 'w';
        // Without a file, the device and the inode are zero.
        mapping.has_file =
            line.find(" 00:00 0") != line.find(' ', line.find(' ', space + 1 - line.begin()) + 1);
        return mapping;
    }
    return failure(std::errc::bad_address);
}

bool AddressSpace::fault_in(MutableBytes range, bool for_writing) {
    return populate(address_of(range.data()), range.size(), for_writing).has_value();
}

}  // namespace weft
