// The one table of settings, from which flags, variables, TOML keys, help and docs are derived.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.hpp"
#include "core/settings/settings.hpp"

namespace weft {

struct Setting {
    std::string_view key;  // The key is the path of its member in `Settings`.
    std::string_view help;
    std::string accepts;
    std::vector<std::string> words;  // The values that can be suggested for a misspelt one.
    std::function<bool(Settings&, std::string_view)> read;
    std::function<std::string(const Settings&)> show;  // It gives text that `read` takes.

    // Returns "WEFT_MPA_CRC" for "mpa.crc".
    [[nodiscard]] std::string variable() const;
    [[nodiscard]] Result<void, std::string> assign(Settings& settings, std::string_view text) const;
};

std::span<const Setting> setting_table();

Result<const Setting*, std::string> find_setting(std::string_view key);

// Checks the rules that concern several settings at once.
Result<void, std::string> check_together(const Settings& settings);

}  // namespace weft
