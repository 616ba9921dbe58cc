#include "core/settings/spelling.hpp"

#include <algorithm>

namespace weft {
namespace {

char fold(char letter) {
    if (letter >= 'A' && letter <= 'Z') return static_cast<char>(letter - 'A' + 'a');
    return letter == '-' ? '_' : letter;
}

// The fewest insertions, deletions, replacements and swaps of neighbours that turn one word into the other.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::vector<std::size_t>> cost(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
    const auto same = [&](std::size_t i, std::size_t j) { return fold(from[i - 1]) == fold(to[j - 1]); };
    for (std::size_t i = 0; i <= from.size(); ++i) {
        for (std::size_t j = 0; j <= to.size(); ++j) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            const std::size_t replaced = cost[i - 1][j - 1] + (same(i, j) ? 0 : 1);
            cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, replaced});
            if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
                cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
            }
        }
    }
    return cost.back().back();
}

// For example, "crc" is a part of "mpa.crc", and "max_inline" of "max_inline_data".
bool is_part_of(std::string_view part, std::string_view whole) {
    if (part.size() < 3 || part.size() >= whole.size()) return false;
    const auto divides = [](char letter) { return fold(letter) == '_' || letter == '.'; };
    const std::size_t tail = whole.size() - part.size();
    return (same_word(part, whole.substr(0, part.size())) && divides(whole[part.size()])) ||
           (same_word(part, whole.substr(tail)) && divides(whole[tail - 1]));
}

}  // namespace

std::string_view trim(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    const std::size_t first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    for (std::size_t start = 0; start < text.size();) {
        const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
        if (const auto piece = trim(text.substr(start, end - start)); !piece.empty()) pieces.push_back(piece);
        start = end + 1;
    }
    return pieces;
}

std::string join(std::span<const std::string> words, std::string_view separator, std::string_view last) {
    std::string text;
    for (std::size_t i = 0; i < words.size(); ++i) {
        if (i > 0) text += i + 1 == words.size() ? last : separator;
        text += words[i];
    }
    return text;
}

std::string join(std::span<const std::string> words, std::string_view separator) {
    return join(words, separator, separator);
}

bool same_word(std::string_view left, std::string_view right) {
    return std::ranges::equal(left, right, {}, fold, fold);
}

std::optional<std::string> closest_word(std::string_view typed, std::span<const std::string> candidates) {
    std::optional<std::string> best;
    std::size_t best_distance = std::clamp<std::size_t>(typed.size() / 3, 1, 3) + 1;
    for (const std::string& candidate : candidates) {
        if (typed.size() >= candidate.size() + best_distance) continue;
        if (const std::size_t distance = edit_distance(typed, candidate); distance < best_distance) {
            best = candidate;
            best_distance = distance;
        }
    }
    if (best) return best;
    for (const std::string& candidate : candidates) {
        if (is_part_of(typed, candidate)) return candidate;
    }
    return std::nullopt;
}

std::string did_you_mean(std::string_view typed, std::span<const std::string> candidates) {
    const auto guess = closest_word(typed, candidates);
    return guess ? "; did you mean " + *guess + "?" : "";
}

}  // namespace weft
