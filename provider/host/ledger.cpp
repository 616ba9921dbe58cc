#include "provider/host/ledger.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/base/random.hpp"

namespace weft::host {

Result<Ledger::Pages*> Ledger::map(const sys::Descriptor& file) {
    return sys::call(SYS_mmap, nullptr, sizeof(Pages), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0L)
        .map([](long address) { return pointer_from<Pages>(static_cast<std::uint64_t>(address)); });
}

Result<Ledger> Ledger::create() {
    if (!sys::may_grow_file_to(sizeof(Pages))) return failure(std::errc::file_too_large);
    auto file = sys::open_with(SYS_memfd_create, "weft-ledger", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (!file) return failure(file.error());
    WEFT_TRY(sys::call(SYS_ftruncate, file->get(), sizeof(Pages)));
    WEFT_TRY(sys::call(SYS_fcntl, file->get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL));
    const auto pages = map(*file);
    if (!pages) return failure(pages.error());
    Ledger ledger;
    ledger.pages_ = *pages;
    ledger.pages_->token = sys::random();
    // In another PID namespace than that of /proc, getpid would name the wrong directory.
    std::array<char, 16> own{};
    WEFT_TRY(sys::call(SYS_readlinkat, AT_FDCWD, "/proc/self", own.data(), own.size() - 1));
    ledger.address_ = fmt::format("/proc/{}/fd/{}:{}", own.data(), file->get(), ledger.pages_->token);
    ledger.file_ = std::move(*file);
    return ledger;
}

// On another host, or after the run, the path may lead to anything.
Ledger::Entry* Ledger::join(const std::string& address) {
    const std::string path = address.substr(0, address.find(':'));
    std::array<char, 64> target{};
    if (!sys::call(SYS_readlinkat, AT_FDCWD, path.c_str(), target.data(), target.size() - 1) ||
        target.data() != std::string_view{"/memfd:weft-ledger (deleted)"})
        return nullptr;
    const auto file = sys::open_with(SYS_openat, AT_FDCWD, path.c_str(), O_RDWR | O_CLOEXEC);
    std::uint64_t token = 0;
    if (!file || !sys::call(SYS_pread64, file->get(), &token, sizeof token, 0L) ||
        address != fmt::format("{}:{}", path, token))
        return nullptr;
    Pages* pages = map(*file).value_or(nullptr);
    return pages != nullptr ? &pages->entries.at(std::min(pages->joined++, pages->entries.size() - 1))
                            : nullptr;
}

std::span<const Ledger::Entry> Ledger::entries() const {
    return std::span{pages_->entries}.first(std::min(pages_->joined.load(), pages_->entries.size()));
}

}  // namespace weft::host
