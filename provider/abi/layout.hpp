// Learns the private layouts of a libibverbs by trying them, so that no release has to be known.
#pragma once

#include <map>
#include <string>

#include "core/base/result.hpp"
#include "provider/abi/structures.hpp"

namespace weft::abi {

// The functions that libibverbs exports for its providers.
struct EntryPoints {
    void (*add_driver)(const DriverOperations*) = nullptr;
    void* (*allocate)(ibv_device*, int fd, std::size_t size, void* offset, std::uint32_t driver_id) = nullptr;
    void (*set_operations)(void* context, const void* table) = nullptr;
    void (*finish)(void* context) = nullptr;
    bool imports_contexts = false;  // Before release 31, `DriverOperations` lacks that member.

    // `library` is a handle from dlopen. Here and below, the error says what could not be proved.
    static Result<EntryPoints, std::string> find_in(void* library);
};

struct Layout {
    static constexpr std::size_t most_slots = 256;

    std::size_t context_offset = 0;   // The ibv_context that ends a verbs_context lies at this offset.
    std::size_t qp_flags_offset = 0;  // A word of flags follows the library's own ibv_qp_ex.
    // The table of operations is in alphabetical order, so a new verb moves the rest.
    std::map<std::string_view, std::size_t> slots;

    static Result<Layout, std::string> learn(void* library, const EntryPoints& calls,
                                             const void* sysfs_device);
};

inline constexpr std::uint32_t qp_has_builders = 1U << 1;

}  // namespace weft::abi
