// The module stays loaded: DPDK's thread runs in it until the process ends.
#include "transport/load_dpdk.hpp"

#include <dlfcn.h>

namespace weft::transport {

dpdk::Opened open_dpdk(const Settings& settings, const std::filesystem::path& libraries) {
    using dpdk::Module;
    const auto installed = libraries / Module::file_name;
    const auto built = libraries.parent_path() / "transport/dpdk" / Module::file_name;
    std::error_code error;
    const auto& file = exists(installed, error) ? installed : built;
    if (!exists(file, error)) {
        return failure(
            fmt::format("this weft was built without DPDK ({} is missing): install the package weft-dpdk, or "
                        "install libdpdk-dev and libsodium-dev and build with `-Ddpdk=enabled`",
                        installed.native()));
    }
    void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return failure(fmt::format("cannot load {}: install what it lacks", dlerror()));
    const auto* module = static_cast<const Module*>(dlsym(library, Module::symbol));
    if (module == nullptr || std::string_view{module->version} != WEFT_VERSION) {
        return failure(
            fmt::format("{} is not of weft {}: build or install weft again", file.native(), WEFT_VERSION));
    }
    return module->open(settings, sys::descriptor_policy);
}

}  // namespace weft::transport
