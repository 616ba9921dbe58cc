// libFuzzer's entry point. The variable FUZZ_TARGET names the target.
#include "core/base/log.hpp"
#include "tests/fuzz/target.hpp"

extern "C" [[gnu::visibility("default")]] int LLVMFuzzerTestOneInput(const std::uint8_t* data,
                                                                     std::size_t size) {
    using namespace weft::fuzz;
    static const Target target = [] {
        const char* name = std::getenv("FUZZ_TARGET");
        require(name != nullptr && targets().contains(name),
                "FUZZ_TARGET names a file of tests/fuzz/targets");
        weft::log::set_level(weft::log::Level::off);
        return targets().at(name);
    }();
    Input input{std::as_bytes(std::span{data, size})};
    target(input);
    return 0;
}
