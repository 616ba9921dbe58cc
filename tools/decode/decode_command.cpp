// `weft decode`: shows the iWARP and RoCEv2 messages in a capture.
#include <fcntl.h>
#include <unistd.h>

#include "tools/command/subcommand.hpp"
#include "tools/decode/capture_file.hpp"
#include "tools/decode/outputs.hpp"

namespace weft::command {
namespace {

class DecodeCommand final : public Subcommand {
public:
    Usage usage() override {
        return {
            .options = {{"FILE", &file_, "A pcap or pcapng file, which may be gzipped; - is standard input."},
                        {"-v,--verbose", &style_.verbose, "Show every field."},
                        {"--json", &json_, "Print one JSON object a line."},
                        {"--brief", &style_.brief, "Leave frame numbers and times out of the text."},
                        {"--no-events", &no_events_, "Leave out a trace's verbs events."}},
            .footer = "`weft run --trace FILE` and tcpdump both write such files."};
    }

    int run() override {
        if (file_.empty()) return stop(exit_bad_usage, "name a capture to decode, or - for standard input");
        const bool is_piped = file_ == "-";
        const std::string name = is_piped ? "standard input" : "'" + file_ + "'";
        if (is_piped && isatty(STDIN_FILENO) != 0) {
            return stop(exit_bad_usage,
                        "standard input is a terminal; pipe a capture into it, or name a file");
        }
        const int descriptor = is_piped ? STDIN_FILENO : open(file_.c_str(), O_RDONLY | O_CLOEXEC);
        if (descriptor < 0) {
            return stop(exit_bad_usage,
                        fmt::format("cannot open {}: {}", name, log::describe(std::errc{errno})));
        }
        // A live capture's messages are shown before the next packet is waited for.
        const auto read = [source = decode::read_from(descriptor)](MutableBytes out) {
            (void)std::fflush(stdout);
            return source(out);
        };

        style_.events = !no_events_;
        const auto sink = json_ ? make_json_output(stdout, style_) : make_text_output(stdout, style_);
        const auto decoded = decode::decode_file(read, *sink);
        if (!decoded) return stop(exit_bad_usage, fmt::format("cannot decode {}: {}", name, decoded.error()));
        if (std::ferror(stdout) != 0) return stop(exit_failed, "cannot write the output");
        return 0;
    }

private:
    std::string file_;
    decode::Style style_;
    bool json_ = false;
    bool no_events_ = false;
};

const Registration<DecodeCommand> registration{"decode", "Shows the iWARP and RoCEv2 messages in a capture."};

}  // namespace
}  // namespace weft::command
