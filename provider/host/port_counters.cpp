#include "provider/host/port_counters.hpp"

#include <sys/mman.h>

#include "core/base/bytes.hpp"
#include "core/base/system.hpp"
#include "provider/host/private_directory.hpp"

namespace weft::host {
namespace {

Result<sys::Descriptor> open_counters(const std::filesystem::path& directory, std::string_view device,
                                      int flags) {
    const auto path = directory / name_on_this_host("counters", device);
    return sys::open_with(SYS_openat, AT_FDCWD, path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

}  // namespace

PortCounters PortCounters::open(const std::filesystem::path& directory, std::string_view device) {
    PortCounters counters;
    const auto file = open_counters(directory, device, O_RDWR | O_CREAT);
    // The blocks are allocated now, because a store into a hole of a full disk raises SIGBUS.
    if (!file || !sys::may_grow_file_to(sizeof(Parts)) ||
        !sys::call(SYS_fallocate, file->get(), 0, 0L, sizeof(Parts)))
        return counters;
    const auto mapped =
        sys::call(SYS_mmap, nullptr, sizeof(Parts), PROT_READ | PROT_WRITE, MAP_SHARED, file->get(), 0L);
    if (mapped) counters.parts_ = pointer_from<Parts>(static_cast<std::uint64_t>(*mapped));
    return counters;
}

PortTally PortCounters::sum(const std::filesystem::path& directory, std::string_view device) {
    const auto parts = std::make_unique<Parts>();
    if (const auto file = open_counters(directory, device, O_RDONLY))
        (void)sys::call(SYS_read, file->get(), parts->data(), sizeof *parts);
    PortTally total;
    for (const PortTally& part : *parts) {
        total.out += part.out;
        total.in += part.in;
    }
    return total;
}

}  // namespace weft::host
