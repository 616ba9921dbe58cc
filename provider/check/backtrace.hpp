// Where the application was when it called a verb. Both classes need the lock.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace weft::provider::check {

// Addresses within calls, innermost first. Equal backtraces are the same pointer. Null for none.
using Backtrace = const std::vector<std::uintptr_t>*;

class Backtraces {
public:
    // This thread's, without weft's own frames.
    Backtrace here();

private:
    std::set<std::vector<std::uintptr_t>> known_;
    std::vector<std::uintptr_t> scratch_;
};

// Names functions and lines if libdw is installed, and otherwise only files and offsets.
class Symbolizer {
public:
    Symbolizer();

    // A line for each frame, inlined ones too.
    std::vector<std::string> describe(Backtrace backtrace);

private:
    std::unordered_map<std::uintptr_t, std::vector<std::string>> described_;
};

}  // namespace weft::provider::check
