// The results of a run, as text, JSON, JUnit XML, and a folder to send to a vendor.
#pragma once

#include <filesystem>

#include "tools/cli/probe/runner.hpp"

namespace weft::probe {

struct Report {
    std::vector<Finding> settings;  // These include the versions.
    std::vector<Finding> peer;
    std::vector<CaseResult> results;
    std::vector<std::string> remarks;

    [[nodiscard]] std::size_t count(Verdict verdict) const;
};

std::string as_text(std::span<const Finding> findings);
std::string as_text(const CaseResult& result);
std::string summary_of(const Report& report);
std::string as_json(const Report& report);
std::string as_junit(const Report& report);

std::string list_as_text(std::span<const Case* const> cases);
std::string list_as_json(std::span<const Case* const> cases);

Result<void, std::string> write_file(const std::filesystem::path& path, std::string_view text);
// Makes the folder. One that already holds something is refused, so that two runs are never mixed.
Result<void, std::string> prepare_folder(const std::filesystem::path& folder);
Result<void, std::string> save(const Report& report, const std::filesystem::path& folder);

}  // namespace weft::probe
