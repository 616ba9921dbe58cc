// Helpers that split, join and compare words as people type them: in any case, with blanks, or misspelt.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

std::string_view trim(std::string_view text);

// Returns the trimmed pieces between separators, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// With `last` set to " or ", this returns "a, b or c".
std::string join(std::span<const std::string> words, std::string_view separator, std::string_view last);
std::string join(std::span<const std::string> words, std::string_view separator);

// Ignores case, and the difference between '-' and '_'.
bool same_word(std::string_view left, std::string_view right);

// Returns the candidate that `typed` most likely stands for, if any comes close.
std::optional<std::string> closest_word(std::string_view typed, std::span<const std::string> candidates);

// Returns "; did you mean X?", or nothing.
std::string did_you_mean(std::string_view typed, std::span<const std::string> candidates);

}  // namespace weft
