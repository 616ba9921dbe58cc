#include "provider/shim/modules.hpp"
#include "provider/abi/loaded.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "provider/shim/interpose.hpp"

namespace weft::shim {
namespace {

// The strings are copied, since programs that set their title write over the originals.
std::array<char, 32 * 1024> saved;
bool is_saved = false;

bool is_worth_saving(std::string_view entry) {
    constexpr std::array starts{
        "WEFT_", "RDMAV_DRIVERS=", "SYSFS_PATH=", "HOME=", "XDG_STATE_HOME=", "XDG_RUNTIME_DIR=", "TMPDIR="};
    return std::ranges::any_of(starts, [&](const char* start) { return entry.starts_with(start); });
}

// Another library's constructor may need this before ours has run.
[[gnu::constructor]] void save_environment() {
    if (is_saved) return;
    char* next = saved.data();
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (is_worth_saving(*entry) && std::strlen(*entry) + 2 <= static_cast<size_t>(saved.end() - next))
            next = stpcpy(next, *entry) + 1;
    }
    is_saved = true;
}

void* load(std::string_view start, const char* end) {
    std::array<char, PATH_MAX> path{};
    std::snprintf(path.data(), path.size(), "%.*s%s", static_cast<int>(start.size()), start.data(), end);
    return dlopen(path.data(), RTLD_NOW);
}

}  // namespace

const char* saved_environment() {
    save_environment();
    return saved.data();
}

std::string_view saved_variable(std::string_view name) {
    for (std::string_view entry = saved_environment(); !entry.empty();
         entry = entry.data() + entry.size() + 1) {
        if (entry.starts_with(name) && entry.data()[name.size()] == '=')
            return entry.data() + name.size() + 1;
    }
    return {};
}

void load_provider() {
    if (provider() != nullptr || abi::loaded_libibverbs() == nullptr) return;
    if (const std::string_view stem = saved_variable("RDMAV_DRIVERS"); !stem.empty()) load(stem, ".so");
}

const Host* host_module() {
    static std::atomic<const Host*> loaded;
    if (const Host* host = loaded) return host;
    Dl_info shim{};
    const char* name = dladdr(saved.data(), &shim) != 0 ? std::strrchr(shim.dli_fname, '/') : nullptr;
    void* module = name != nullptr ? load({shim.dli_fname, name}, "/libweft-host.so") : nullptr;
    auto* open = module != nullptr ? reinterpret_cast<OpenHost*>(dlsym(module, open_host_symbol)) : nullptr;
    return loaded = open != nullptr ? open(saved_environment()) : nullptr;
}

}  // namespace weft::shim
