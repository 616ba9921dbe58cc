// The decoder's three outputs: text, JSON and HTML. Each is a `Sink`.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>

#include "tools/cli/decode/model.hpp"

namespace weft::decode {

struct Style {
    bool verbose = false;  // Every field is shown.
    bool brief = false;    // Text leaves out frame numbers and times.
    bool events = true;
    bool summary = false;  // Summaries take the place of messages and events. A page has both.
};

// All outputs throw if they cannot write. A finding about the file itself goes to standard error.
std::unique_ptr<Sink> make_text_output(std::FILE* out, Style style);
std::unique_ptr<Sink> make_json_output(std::FILE* out, Style style);
// This output calls `open` when it has something to write, so a file that is no capture spoils no page.
std::unique_ptr<Sink> make_html_output(std::function<std::FILE*()> open, Style style,
                                       std::string_view capture_name);

// Formats a time as "0.000312".
std::string seconds(std::chrono::nanoseconds time);
// Formats a finding as "error: the client ... (RFC 5044 §4.4)".
std::string sentence(const Finding& finding);
// Says what the files hold, if they hold no message: "The file holds ARP (2 frames)."
std::vector<std::string> what_was_captured(const Totals& totals);
void write_out(std::FILE* out, std::string_view text);

}  // namespace weft::decode
