// `weft decode`: shows the iWARP and RoCEv2 messages in a capture.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "tools/cli/command/subcommand.hpp"
#include "tools/cli/decode/capture_file.hpp"
#include "tools/cli/decode/outputs.hpp"

namespace weft::command {
namespace {

class DecodeCommand final : public Subcommand {
public:
    Usage usage() override {
        return {
            .options = {{"FILE", &file_, "A pcap or pcapng file, which may be gzipped; - is standard input."},
                        {"-v,--verbose", &style_.verbose, "Show every field."},
                        {"--json", &json_, "Print one JSON object a line."},
                        {"--html", &html_, "Write one page for a browser; - is standard output.", "FILE"},
                        {"--brief", &style_.brief, "Leave frame numbers and times out of the text."},
                        {"--no-events", &no_events_, "Leave out a trace's verbs events."}},
            .footer = "`weft run --trace FILE` and tcpdump both write such files."};
    }

    int run() override {
        if (file_.empty()) return stop(exit_bad_usage, "name a capture to decode, or - for standard input");
        if (json_ && !html_.empty()) return stop(exit_bad_usage, "give either --json or --html, not both");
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
        if (std::error_code absent;
            std::filesystem::equivalent(html_, is_piped ? "/dev/stdin" : file_, absent)) {
            return stop(exit_bad_usage,
                        fmt::format("--html '{}' is the capture itself; name another file", html_));
        }
        // A live capture's messages are shown before the next packet is waited for.
        const auto read = [source = decode::read_from(descriptor)](MutableBytes out) {
            (void)std::fflush(stdout);
            return source(out);
        };

        style_.events = !no_events_;
        const auto sink = make_output(is_piped ? name : std::filesystem::path{file_}.filename().string());
        const auto decoded = decode::decode_file(read, *sink);
        if (!decoded) return stop(exit_bad_usage, fmt::format("cannot decode {}: {}", name, decoded.error()));
        return 0;
    }

private:
    [[nodiscard]] std::unique_ptr<decode::Sink> make_output(std::string_view capture_name) const {
        if (html_.empty()) return json_ ? make_json_output(stdout, style_) : make_text_output(stdout, style_);
        const auto create = [this] {
            if (html_ == "-" || std::freopen(html_.c_str(), "w", stdout) != nullptr) return stdout;
            throw std::system_error{errno, std::generic_category(), "cannot create '" + html_ + "'"};
        };
        return make_html_output(create, style_, capture_name);
    }

    std::string file_;
    std::string html_;
    decode::Style style_;
    bool json_ = false;
    bool no_events_ = false;
};

const Registration<DecodeCommand> decode_command{"decode",
                                                 "Shows the iWARP and RoCEv2 messages in a capture."};

}  // namespace
}  // namespace weft::command
