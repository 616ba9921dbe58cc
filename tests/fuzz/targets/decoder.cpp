// `weft decode`: any file, alone and joined with another, into each output.
#include "tests/fuzz/target.hpp"
#include "tools/cli/decode/join.hpp"
#include "tools/cli/decode/outputs.hpp"

namespace weft::fuzz {
namespace {

// Returns what `decode` returns, when it is given the output that `choice` stands for.
auto decode_into_output(std::size_t choice, auto decode) {
    char* text = nullptr;
    std::size_t size = 0;
    std::FILE* out = open_memstream(&text, &size);
    const decode::Style style{.verbose = true, .summary = choice / 3 % 2 == 1};
    const auto sink = choice % 3 == 0   ? decode::make_text_output(out, style)
                      : choice % 3 == 1 ? decode::make_json_output(out, style)
                                        : decode::make_html_output([out] { return out; }, style, "fuzz");
    auto outcome = decode(*sink);
    std::fclose(out);
    const auto is_control = [](unsigned char letter) {
        return (letter < ' ' && letter != '\n') || letter == 0x7f;
    };
    require(std::ranges::none_of(std::span{text, size}, is_control), "no capture can control a terminal");
    std::free(text);
    return outcome;
}

// Where the file's magic number comes again, a second file begins. Otherwise the second is the first as its
// peer would have traced it: what was sent is received, and the end is missing.
Bytes take_second_file(Bytes& file) {
    const auto magic_end = file.begin() + static_cast<std::ptrdiff_t>(std::min<std::size_t>(file.size(), 4));
    if (const auto again = std::search(magic_end, file.end(), file.begin(), magic_end); again != file.end()) {
        Bytes second{again, file.end()};
        file.erase(again, file.end());
        return second;
    }
    constexpr std::string_view mark = "\2weft";
    Bytes second{file.begin(), file.end() - static_cast<std::ptrdiff_t>(file.size() / 8)};
    for (std::size_t at = mark.size(); at < second.size(); ++at) {
        if (second[at] != std::byte{0} &&
            std::memcmp(&second[at - mark.size()], mark.data(), mark.size()) == 0)
            second[at] ^= std::byte{3};
    }
    return second;
}

// The whole input is the file, so that a capture is a seed. Its length chooses the output and the window.
void run_decoder(Input& input) {
    Bytes file = input.bytes(SIZE_MAX);
    const std::size_t choice = file.size();
    const auto decoded = decode_into_output(choice, [&](decode::Sink& sink) {
        return decode::decode_file(decode::read_from(ByteView{file}), sink);
    });
    require(decoded || !decoded.error().empty(), "a file that is refused gets a reason");

    const Bytes second = take_second_file(file);
    const std::array sources{decode::Source{"one", file.size(), decode::read_from(ByteView{file})},
                             decode::Source{"two", second.size(), decode::read_from(ByteView{second})}};
    const std::size_t window = choice / 6 % 2 == 0 ? SIZE_MAX : choice;
    const auto joined = decode_into_output(
        choice, [&](decode::Sink& sink) { return decode::decode_joined(sources, sink, window); });
    require(joined || !joined.error().reason.empty(), "files that are refused get a reason");
}

const Registration decoder{"decoder", run_decoder};

}  // namespace
}  // namespace weft::fuzz
