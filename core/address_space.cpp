#include "core/address_space.hpp"

#include <fcntl.h>
#include <linux/ioctl.h>
#include <sys/mman.h>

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
    std::array<std::uint64_t, 7> not_asked_for{};
};
constexpr unsigned long procmap_query = _IOWR('f', 17, MapQuery);
constexpr std::uint64_t query_readable = 1;
constexpr std::uint64_t query_writable = 2;

}  // namespace

Result<> AddressSpace::begin_check() {
    last_ = {};
    text_.clear();
    if (maps_ && can_query_) return {};
    // Any thread may have ended since, even the main one, and the text is there only while its thread lives.
    maps_.close();
    return sys::open_with(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)
        .map([&](sys::Descriptor opened) { maps_ = std::move(opened); });
}

Result<> AddressSpace::check(MutableBytes range, bool for_writing) {
    // Without the query, touching a few pages, as a card's driver would, is far quicker than reading the
    // text.
    constexpr std::size_t few_pages = std::size_t{256} * 1024;
    if (!can_query_ && !range.empty() && range.size() <= few_pages && fault_in(range, for_writing)) return {};
    WEFT_TRY(begin_check());
    return check_part(address_of(range.data()), range.size(), for_writing);
}

Result<> AddressSpace::check(const PageList& list, std::uint64_t length, bool for_writing) {
    WEFT_TRY(begin_check());
    std::uint64_t offset = list.first_offset;
    for (const std::byte* page : list.pages) {
        const std::uint64_t part = std::min(length, list.page_size - offset);
        WEFT_TRY(check_part(address_of(page) + std::exchange(offset, 0), part, for_writing));
        length -= part;
    }
    return {};
}

Result<> AddressSpace::check_part(std::uint64_t address, std::uint64_t length, bool for_writing) {
    const std::uint64_t end = address + length;
    if (end < address) return failure(std::errc::bad_address);
    for (; address < end; address = last_.end) {
        if (address >= last_.start && address < last_.end) continue;
        const auto found = mapping_at(address);
        if (!found) return failure(found.error());
        last_ = *found;
        if (!(for_writing ? last_.writable : last_.readable)) return failure(std::errc::bad_address);
    }
    return {};
}

Result<AddressSpace::Mapping> AddressSpace::mapping_at(std::uint64_t address) {
    if (can_query_) {
        const auto mapping = query(address);
        if (mapping || mapping.error() == std::errc::bad_address) return mapping;
        can_query_ = false;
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
                   (query.rights & query_writable) != 0};
}

Result<> AddressSpace::read_text() {
    std::array<char, 4096> chunk{};
    for (;;) {
        const auto size = sys::call(SYS_pread64, maps_.get(), chunk.data(), chunk.size(), text_.size());
        if (!size) return failure(size.error());
        if (*size == 0) return {};
        text_.append(chunk.data(), static_cast<std::size_t>(*size));
    }
}

// Each line begins "start-end rwxp", in hexadecimal, and the lines are in order of address.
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
        return mapping;
    }
    return failure(std::errc::bad_address);
}

bool AddressSpace::fault_in(MutableBytes range, bool for_writing) {
    static const auto page_size = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    const std::uint64_t slack = address_of(range.data()) % page_size;
    return sys::call(SYS_madvise, address_of(range.data()) - slack, range.size() + slack,
                     for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)
        .has_value();
}

}  // namespace weft
