#include "tools/cli/decode/census.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "core/base/phrases.hpp"

namespace weft::decode {
namespace {

constexpr std::size_t most_contents_counted = 4096;
constexpr std::size_t most_contents_named = 5;

}  // namespace

void Census::count(const Content& content) {
    ++total_;
    if (frames_.size() < most_contents_counted || frames_.contains(content)) ++frames_[content];
}

std::string Census::describe() const {
    std::vector<std::pair<Content, std::uint64_t>> ranked{frames_.begin(), frames_.end()};
    std::ranges::stable_sort(ranked, std::greater{}, [](const auto& each) { return each.second; });
    ranked.resize(std::min(ranked.size(), most_contents_named));

    std::string text;
    std::uint64_t left = total_;
    for (const auto& [content, frames] : ranked) {
        left -= frames;
        if (!text.empty()) text += left == 0 ? " and " : ", ";
        text += fmt::format(fmt::runtime(content.name), content.number);
        if (!content.tunnel.empty()) text += fmt::format(" in {}", content.tunnel);
        text += fmt::format(" ({})", counted(frames, "frame"));
    }
    return left == 0 ? text : fmt::format("{} and {}", text, counted(left, "other frame"));
}

}  // namespace weft::decode
