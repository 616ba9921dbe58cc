// The directory where weft keeps one user's generated files, out of other users' reach.
#pragma once

#include <filesystem>
#include <string>

#include "core/settings/setting_variables.hpp"

namespace weft::host {

// LD_PRELOAD and RDMAV_DRIVERS are lists with no way to quote: this says whether a path can stand in them.
bool fits_in_a_list(const std::filesystem::path& path);

// Makes the directory if need be. It prefers a location that outlives a login, so that `weft env` does too.
Result<std::filesystem::path, std::string> private_directory(const Environment& environment);

// Hosts may share the directory, as network namespaces and NFS clients do. This gives each its own name.
std::string name_on_this_host(std::string_view kind, std::string_view subject);

}  // namespace weft::host
