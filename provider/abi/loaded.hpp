// Finds the libibverbs that a process has loaded. A Python wheel renames its copy, as libibverbs-1a2b3c.so.1.
#pragma once

#include <link.h>

#include <string_view>

namespace weft::abi {

// Returns the library's path, or null.
inline const char* loaded_libibverbs() {
    const char* found = nullptr;
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
            std::string_view name = library->dlpi_name;
            name.remove_prefix(name.rfind('/') + 1);
            if (!name.starts_with("libibverbs.so") && !name.starts_with("libibverbs-")) return 0;
            *static_cast<const char**>(result) = library->dlpi_name;
            return 1;
        },
        static_cast<void*>(&found));
    return found;
}

}  // namespace weft::abi
