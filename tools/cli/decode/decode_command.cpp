// `weft decode`: shows the iWARP and RoCEv2 messages in one capture, or in several.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <system_error>

#include "tools/cli/command/subcommand.hpp"
#include "tools/cli/decode/join.hpp"
#include "tools/cli/decode/outputs.hpp"

namespace weft::command {
namespace {

struct OpenCapture {
    std::string path;
    int descriptor = -1;
    struct stat status{};

    [[nodiscard]] std::string quoted() const { return path == "-" ? "standard input" : "'" + path + "'"; }
    [[nodiscard]] std::string short_name() const {
        return path == "-" ? quoted() : std::filesystem::path{path}.filename().string();
    }
    [[nodiscard]] bool is(const struct stat& other) const {
        return status.st_dev == other.st_dev && status.st_ino == other.st_ino;
    }
};

// pcap in either byte order and precision, pcapng, and gzip.
bool is_capture(const std::string& path) {
    std::array<char, 4> start{};
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored)) std::ifstream{path}.read(start.data(), start.size());
    const std::string_view magic{start.data(), start.size()};
    return magic.starts_with("\xa1\xb2") || magic.ends_with("\xb2\xa1") || magic == "\n\r\r\n" ||
           magic.starts_with("\x1f\x8b");
}

bool have_same_bytes(const OpenCapture& one, const OpenCapture& other) {
    if (!S_ISREG(one.status.st_mode) || one.status.st_size != other.status.st_size) return false;
    std::ifstream first{one.path};
    std::ifstream second{other.path};
    using Bytes = std::istreambuf_iterator<char>;
    return first && second && std::equal(Bytes{first}, Bytes{}, Bytes{second}, Bytes{});
}

class DecodeCommand final : public Subcommand {
public:
    Usage usage() override {
        return {.options = {{"FILE", &files_,
                             "A pcap or pcapng file, which may be gzipped; - is standard input. Several are "
                             "joined into one timeline."},
                            {"-v,--verbose", &style_.verbose, "Show every field."},
                            {"--summary", &style_.summary,
                             "Show each connection's operations, bytes, retransmissions and times."},
                            {"--json", &json_, "Print one JSON object a line."},
                            {"--html", &html_, "Write one page for a browser; - is standard output.", "FILE"},
                            {"--brief", &style_.brief, "Leave frame numbers and times out of the text."},
                            {"--no-events", &no_events_, "Leave out a trace's verbs events."}},
                .footer = "`weft run --trace FILE` and tcpdump both write such files."};
    }

    int run() override {
        if (files_.empty()) return stop(exit_bad_usage, "name a capture to decode, or - for standard input");
        if (json_ && !html_.empty()) return stop(exit_bad_usage, "give either --json or --html, not both");
        for (const std::string& path : files_) {
            if (const auto opened = open_capture(path); !opened) return stop(exit_bad_usage, opened.error());
        }
        if (is_capture(html_))
            return stop(
                exit_bad_usage,
                fmt::format(
                    "--html '{}' would overwrite a capture; name the page first, as in --html page.html",
                    html_));
        style_.events = !no_events_;
        const auto sink = make_output(captures_.front().short_name());
        const auto decoded = captures_.size() == 1 ? decode_alone(*sink) : decode_together(*sink);
        if (decoded) return 0;
        return stop(exit_bad_usage,
                    fmt::format("cannot decode {}: {}", captures_.at(decoded.error().source).quoted(),
                                decoded.error().reason));
    }

private:
    Result<void, std::string> open_capture(const std::string& path) {
        const bool is_joined = files_.size() > 1;
        if (path == "-" && isatty(STDIN_FILENO) != 0)
            return failure("standard input is a terminal; pipe a capture into it, or name a file");
        // A pipe that cannot be joined must not be waited for either.
        OpenCapture capture{
            path, path == "-" ? STDIN_FILENO
                              : open(path.c_str(), O_RDONLY | O_CLOEXEC | (is_joined ? O_NONBLOCK : 0))};
        if (capture.descriptor < 0 || fstat(capture.descriptor, &capture.status) != 0)
            return failure(
                fmt::format("cannot open {}: {}", capture.quoted(), log::describe(std::errc{errno})));
        if (struct stat page{}; stat(html_.c_str(), &page) == 0 && capture.is(page))
            return failure(fmt::format("--html '{}' is the capture itself; name another file", html_));
        if (is_joined && !S_ISREG(capture.status.st_mode) && !S_ISDIR(capture.status.st_mode)) {
            return failure(
                fmt::format("cannot join {}, because it can be read only once; save it in a file first",
                            capture.quoted()));
        }
        for (const OpenCapture& earlier : captures_) {
            if (earlier.is(capture.status))
                return failure(fmt::format("{} and {} are the same file; name it once", earlier.quoted(),
                                           capture.quoted()));
            if (have_same_bytes(earlier, capture))
                return failure(
                    fmt::format("{} is a copy of {}; name only one", capture.quoted(), earlier.quoted()));
        }
        captures_.push_back(std::move(capture));
        return {};
    }

    Result<void, decode::Refusal> decode_alone(decode::Sink& sink) const {
        // A live capture's messages are shown before the next packet is waited for.
        const auto read = [source = decode::read_from(captures_.front().descriptor)](MutableBytes out) {
            (void)std::fflush(stdout);
            return source(out);
        };
        const auto decoded = decode::decode_file(read, sink);
        if (!decoded) return failure(decode::Refusal{0, decoded.error()});
        return {};
    }

    Result<void, decode::Refusal> decode_together(decode::Sink& sink) const {
        std::vector<decode::Source> sources;
        for (const OpenCapture& capture : captures_) {
            // Traces from several hosts may have the same name in different folders.
            const bool is_ambiguous =
                std::ranges::count(captures_, capture.short_name(), &OpenCapture::short_name) > 1;
            sources.push_back({is_ambiguous ? capture.path : capture.short_name(),
                               static_cast<std::uint64_t>(capture.status.st_size),
                               decode::reread_from(capture.descriptor)});
        }
        return decode::decode_joined(sources, sink);
    }

    [[nodiscard]] std::unique_ptr<decode::Sink> make_output(std::string_view capture_name) const {
        if (html_.empty()) return json_ ? make_json_output(stdout, style_) : make_text_output(stdout, style_);
        const auto create = [this] {
            // The page holds payloads and keys, so it is no more public than they were.
            mode_t mask = umask(0);
            for (const OpenCapture& capture : captures_) {
                if (S_ISREG(capture.status.st_mode)) mask |= ~capture.status.st_mode & (S_IRWXG | S_IRWXO);
            }
            umask(mask);
            if (html_ == "-" || std::freopen(html_.c_str(), "w", stdout) != nullptr) return stdout;
            throw std::system_error{errno, std::generic_category(), "cannot create '" + html_ + "'"};
        };
        return make_html_output(create, style_, capture_name);
    }

    std::vector<std::string> files_;
    std::vector<OpenCapture> captures_;
    std::string html_;
    decode::Style style_;
    bool json_ = false;
    bool no_events_ = false;
};

const Registration<DecodeCommand> decode_command{"decode",
                                                 "Shows the iWARP and RoCEv2 messages in a capture."};

}  // namespace
}  // namespace weft::command
