// `weft run --check`: a sanitizer for verbs. docs/debugging.md gives its rules.
#pragma once

#include "core/settings/settings.hpp"

namespace weft::provider::check {

inline constexpr int exit_status_for_findings = 66;

inline bool is_wanted(const CheckSettings& settings) { return settings.enabled || settings.fail; }

// Call this when the provider is loaded. It does nothing unless checking is wanted.
void install(const CheckSettings& settings);
bool is_installed();

// This is `Observer::on_acknowledgements_overdue` for an rdma_cm id. It needs the lock and `is_installed`.
Result<> on_cm_acknowledgements_overdue(std::uint32_t missing);

// Prints the summary at exit, and returns whether the run is to fail. Leaks are found only with the lock.
bool finish(bool has_lock);

}  // namespace weft::provider::check
