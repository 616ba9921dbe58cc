// How a case ends. A case that has seen enough throws its outcome; one that returns has passed.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/log.hpp"

namespace weft::probe {

enum class Verdict : std::uint8_t { pass, fail, unsupported, inconclusive };

constexpr std::string_view name_of(Verdict verdict) {
    switch (verdict) {
        case Verdict::pass: return "pass";
        case Verdict::fail: return "fail";
        case Verdict::unsupported: return "unsupported";
        default: return "inconclusive";
    }
}

struct Outcome {
    Verdict verdict = Verdict::pass;
    std::string detail;
    // The peer only closed or fell silent, as it would if its program had died for another reason.
    bool circumstantial = false;
};

// Thrown when no connection can be had at all.
struct PeerGone {
    std::string reason;
};

template <typename... Args>
[[noreturn]] void end_as(Verdict verdict, fmt::format_string<Args...> detail, Args&&... args) {
    throw Outcome{verdict, fmt::vformat(log::text_of(detail), fmt::make_format_args(args...))};
}

// Fails the case unless the condition holds.
template <typename... Args>
void require(bool condition, fmt::format_string<Args...> detail, Args&&... args) {
    if (!condition)
        throw Outcome{Verdict::fail, fmt::vformat(log::text_of(detail), fmt::make_format_args(args...))};
}

inline void require_support(bool supported, std::string_view detail) {
    if (!supported) throw Outcome{Verdict::unsupported, std::string{detail}};
}

// Runs steps that only lead up to a case's check, so that their failure is not blamed on its rule.
template <typename Steps>
void prepare(Steps steps) {
    try {
        steps();
    } catch (const Outcome& outcome) {
        if (outcome.verdict != Verdict::fail) throw;
        throw Outcome{Verdict::inconclusive, "before the check itself, " + outcome.detail, true};
    }
}

}  // namespace weft::probe
