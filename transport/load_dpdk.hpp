// Finds and loads the DPDK module. Nothing else in weft links DPDK.
#pragma once

#include <filesystem>

#include "transport/dpdk/module.hpp"

namespace weft::transport {

// `libraries` is the directory of libweft.so.
dpdk::Opened open_dpdk(const Settings& settings, const std::filesystem::path& libraries);

}  // namespace weft::transport
