// `weft run --check`: a sanitizer for verbs. docs/debugging.md gives its rules.
#pragma once

#include "core/settings/settings.hpp"

namespace weft::provider::check {

inline constexpr int exit_status_for_findings = 66;

inline bool is_wanted(const CheckSettings& settings) { return settings.enabled || settings.fail; }

// When the provider is loaded. Does nothing unless it is wanted.
void install(const CheckSettings& settings);
bool is_installed();

// With the lock, and only if it is installed. As `Observer::on_acknowledgements_overdue`, for an rdma_cm id.
Result<> on_cm_acknowledgements_overdue(std::uint32_t missing);

// At exit. Leaks can be looked for only with the lock. Returns whether the run is to fail.
bool finish(bool has_lock);

}  // namespace weft::provider::check
