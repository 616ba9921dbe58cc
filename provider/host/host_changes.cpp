#include "provider/host/host_changes.hpp"

#include <fstream>

#include "provider/host/private_directory.hpp"

namespace weft::host {
namespace {

Result<std::filesystem::path, std::string> changes_file(const Environment& environment) {
    return private_directory(environment).map([](const std::filesystem::path& directory) {
        return directory / name_on_this_host("changes", "");
    });
}

}  // namespace

Result<void, std::string> record_change(const Environment& environment, const std::string& text) {
    const auto path = changes_file(environment);
    if (!path) return failure(path.error());
    if (std::ofstream{*path, std::ios::app} << text + '\n' << std::flush) return {};
    return failure("cannot write " + path->native());
}

std::vector<Change> changes_to_this_host(const Environment& environment) {
    std::vector<Change> changes;
    std::ifstream file{changes_file(environment).value_or(std::filesystem::path{})};
    for (std::string line; std::getline(file, line);) {
        if (auto change = Change::parse(line)) changes.push_back(std::move(*change));
    }
    return changes;
}

}  // namespace weft::host
