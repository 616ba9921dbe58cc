// Generates the copy of /sys in which libibverbs and librdmacm find the device, by way of SYSFS_PATH.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/settings/settings.hpp"

namespace weft::command {

// This maps from a path within the tree to the one line that the file holds.
using SysfsFiles = std::map<std::string, std::string>;

SysfsFiles describe_device(const Settings& settings);

// Returns the tree's root within `directory`. The root is named after its contents, so runs with the same
// device share it, others leave it alone, and the path stays valid.
Result<std::filesystem::path, std::string> write_sysfs_tree(const std::filesystem::path& directory,
                                                            const SysfsFiles& files);

}  // namespace weft::command
