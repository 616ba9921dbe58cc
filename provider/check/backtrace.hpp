// Captures and symbolises the application's backtrace when it calls a verb. Both classes need the lock.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace weft::provider::check {

// A backtrace holds addresses within calls, innermost first, or is null. Equal ones are the same pointer.
using Backtrace = const std::vector<std::uintptr_t>*;

class Backtraces {
public:
    // Returns this thread's backtrace, without weft's own frames.
    Backtrace here();

private:
    std::set<std::vector<std::uintptr_t>> known_;
    std::vector<std::uintptr_t> scratch_;
};

// Names functions and lines if libdw is installed, and otherwise only files and offsets.
class Symbolizer {
public:
    Symbolizer();

    // Returns a line for each frame, inlined ones too.
    std::vector<std::string> describe(Backtrace backtrace);

private:
    std::unordered_map<std::uintptr_t, std::vector<std::string>> described_;
};

}  // namespace weft::provider::check
