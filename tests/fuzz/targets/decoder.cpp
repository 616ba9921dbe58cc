// `weft decode`: any file, into each output.
#include "tests/fuzz/target.hpp"
#include "tools/cli/decode/capture_file.hpp"
#include "tools/cli/decode/outputs.hpp"

namespace weft::fuzz {
namespace {

// The whole input is the file, so that a capture is a seed. Its length chooses the output.
void run_decoder(Input& input) {
    const Bytes file = input.bytes(SIZE_MAX);
    char* text = nullptr;
    std::size_t size = 0;
    std::FILE* out = open_memstream(&text, &size);
    const auto make = file.size() % 2 == 0 ? decode::make_text_output : decode::make_json_output;
    const auto decoded =
        decode::decode_file(decode::read_from(ByteView{file}), *make(out, {.verbose = true}));
    std::fclose(out);
    const auto is_control = [](unsigned char letter) {
        return (letter < ' ' && letter != '\n') || letter == 0x7f;
    };
    require(std::ranges::none_of(std::span{text, size}, is_control), "no capture can control a terminal");
    require(decoded || !decoded.error().empty(), "a file that is refused gets a reason");
    std::free(text);
}

const Registration decoder{"decoder", run_decoder};

}  // namespace
}  // namespace weft::fuzz
