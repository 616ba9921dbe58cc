#include "transport/memory/ring_memory.hpp"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <bit>

#include "transport/sockets/unix_calls.hpp"

namespace weft::transport::memory {

Result<sys::Descriptor> RingMemory::make_file(std::size_t size) {
    auto file = sys::open_with(SYS_memfd_create, "weft-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (!file) return file;
    WEFT_TRY(sockets::grow_file(file->get(), size));
    WEFT_TRY(sys::call(SYS_fcntl, file->get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
    return file;
}

Result<RingMemory> RingMemory::map(const sys::Descriptor& file) {
    const auto seals = sys::call(SYS_fcntl, file.get(), F_GET_SEALS);
    WEFT_TRY(seals);
    struct stat status{};
    struct statfs system{};
    WEFT_TRY(sys::call(SYS_fstat, file.get(), &status));
    WEFT_TRY(sys::call(SYS_fstatfs, file.get(), &system));
    const auto size = static_cast<std::size_t>(status.st_size);
    if ((*seals & F_SEAL_SHRINK) == 0 || system.f_type != TMPFS_MAGIC || !std::has_single_bit(size) ||
        size < smallest || size > largest) {
        return failure(std::errc::invalid_argument);
    }
    return sys::call(SYS_mmap, nullptr, size, long{PROT_READ | PROT_WRITE}, long{MAP_SHARED},
                     long{file.get()}, 0L)
        .map([&](long address) {
            RingMemory memory;
            memory.bytes_ = {std::bit_cast<std::byte*>(address), size};
            return memory;
        });
}

RingMemory::~RingMemory() {
    if (!bytes_.empty()) (void)sys::call(SYS_munmap, bytes_.data(), bytes_.size());
}

}  // namespace weft::transport::memory
