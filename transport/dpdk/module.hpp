// The one entry point of libweft-dpdk.so, which is loaded only when DPDK is asked for.
#pragma once

#include <string>

#include "core/base/system.hpp"
#include "core/settings/settings.hpp"
#include "transport/transport.hpp"

namespace weft::transport::dpdk {

// The error is one line that tells the user what to do.
using Opened = Result<std::unique_ptr<Transport>, std::string>;

struct Module {
    static constexpr const char* file_name = "libweft-dpdk.so";
    static constexpr const char* symbol = "weft_dpdk_module";

    const char* version;  // C++ types cross this interface, so both sides must be of one build.
    Opened (*open)(const Settings& settings, const sys::DescriptorPolicy& descriptor_policy);
};

}  // namespace weft::transport::dpdk
