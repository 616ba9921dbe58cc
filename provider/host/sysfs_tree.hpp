// Generates the parts of /sys and /dev in which programs and scripts find the devices.
#pragma once

#include "provider/host/device_list.hpp"

namespace weft::host {

// Brings the tree of this user, host and list up to date, and returns its root. If `wanted` names a file
// within the tree, only that one is checked.
Result<std::filesystem::path, std::string> update_sysfs_tree(DeviceList& list, std::string_view wanted = {});

}  // namespace weft::host
