// libibverbs puts its private ABI number into the provider's file name. With a number that weft has no link
// for, it would never load the provider, and would only say that some file is missing.
#include "provider/shim/unknown_release.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "provider/abi/release.hpp"

namespace weft::shim {

void report_unknown_release() {
    void* handle = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) return;
    link_map* map = nullptr;
    std::array<char, PATH_MAX> path{};
    const bool found = dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 &&
                       realpath(map->l_name, path.data()) != nullptr;
    const bool is_known = found && abi::layout_of(abi::release_from_path(path.data()).value_or(0));
    dlclose(handle);
    const char* stem = secure_getenv("RDMAV_DRIVERS");
    if (is_known || stem == nullptr) return;
    std::snprintf(path.data(), path.size(), "%s.so", stem);
    dlopen(path.data(), RTLD_NOW);
}

}  // namespace weft::shim
