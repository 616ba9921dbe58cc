// check_icrc FILE: prints how many RoCEv2 packets a capture holds, and how many of their ICRCs weft
// reproduces.
#include <fmt/core.h>

#include "tests/roce/capture.hpp"

int main(int argc, char** argv) try {
    using weft::roce::test::Captured;
    const auto datagrams = weft::roce::test::read_capture(argc == 2 ? argv[1] : "-");
    fmt::print("{} packets, {} reproduced\n", datagrams.size(),
               std::ranges::count_if(datagrams, &Captured::icrc_is_reproduced));
    return 0;
} catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
}
