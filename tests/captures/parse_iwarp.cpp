// Reads one direction of an iWARP stream with weft's own parsers, and prints a line for each frame.
//
//     parse_iwarp FILE request|reply [crc] [markers]
#include <fmt/core.h>

#include <fstream>
#include <iterator>

#include "ddp_rdmap/segment.hpp"
#include "mpa/deframer.hpp"
#include "mpa/setup_frame.hpp"

namespace {

using namespace weft;

int refuse(std::string_view reason) {
    fmt::print("refused: {}\n", reason);
    return 1;
}

int print_fpdus(ByteView input, mpa::Framing framing) {
    for (mpa::Deframer deframer{framing}; !input.empty();) {
        const auto ulpdu = deframer.next(input);
        if (!ulpdu) return refuse(ulpdu.error() == mpa::FramingError::bad_crc ? "bad CRC" : "bad marker");
        if (!*ulpdu) return refuse("half an FPDU");
        const auto header = rdmap::Header::parse(**ulpdu);
        const auto sound = header.and_then([](const rdmap::Header& parsed) { return parsed.check(); });
        if (!sound) return refuse(describe(sound.error()));
        fmt::print("{}: {} bytes\n", header->describe(), (*ulpdu)->size() - header->size());
    }
    return 0;
}

}  // namespace

int main(int count, char** arguments) {
    const std::vector<std::string_view> words(arguments, arguments + count);
    if (count < 3) return refuse("too few arguments");
    const auto has = [&](std::string_view word) { return std::ranges::count(words, word) != 0; };
    std::ifstream file{arguments[1], std::ios::binary};
    const std::vector<char> stream{std::istreambuf_iterator<char>{file}, {}};
    ByteView input = std::as_bytes(std::span{stream});

    using Kind = mpa::SetupFrame::Kind;
    const auto frame = mpa::SetupReader{has("reply") ? Kind::reply : Kind::request}.feed(input);
    if (!frame || !*frame) return refuse(frame ? "half a set-up frame" : describe(frame.error()));
    const mpa::SetupFrame& setup = **frame;
    fmt::print("revision {}, CRC {}, markers {}, rejected {}, {} bytes of private data\n", setup.revision,
               setup.crc, setup.markers, setup.rejected, setup.private_data.size());
    return print_fpdus(input, {.crc = has("crc"), .markers = has("markers")});
}
