#include "tools/cli/decode/report.hpp"

#include <algorithm>

namespace weft::decode {
namespace {

// Shows the bytes as text if they are a C string, and otherwise in hexadecimal.
std::string preview(ByteView bytes, std::size_t size) {
    constexpr std::size_t most_letters = 48;
    constexpr std::size_t most_bytes = 16;
    const std::string_view start{reinterpret_cast<const char*>(bytes.data()),
                                 std::min(bytes.size(), most_letters)};
    const std::string_view text = start.substr(0, start.find_last_not_of('\0') + 1);
    if (!text.empty() && std::ranges::all_of(text, is_printable)) {
        return fmt::format(": \"{}\"{}", text, start.size() < size ? "..." : "");
    }
    std::string digits = bytes.empty() ? "" : ":";
    for (const std::byte byte : bytes.first(std::min(bytes.size(), most_bytes))) {
        digits += fmt::format(" {:02x}", std::to_integer<unsigned>(byte));
    }
    return !bytes.empty() && std::min(bytes.size(), most_bytes) < size ? digits + " ..." : digits;
}

}  // namespace

void Draft::add_number(const FieldKind& kind, Place place, std::uint64_t value, std::string_view meaning) {
    if (!wants_fields_) return;
    fields.push_back({&kind, place.offset, place.length,
                      meaning.empty() ? std::to_string(value) : fmt::format("{} ({})", value, meaning),
                      value});
}

void Draft::add_hex(const FieldKind& kind, Place place, std::uint64_t value) {
    if (wants_fields_) add_text(kind, place, fmt::format("{:#x}", value));
}

void Draft::add_text(const FieldKind& kind, Place place, std::string_view value) {
    if (wants_fields_) fields.push_back({&kind, place.offset, place.length, std::string{value}});
}

void Draft::add_data(const FieldKind& kind, Place place, ByteView captured) {
    if (!wants_fields_ || place.length == 0) return;
    add_text(kind, place, counted(place.length, "byte") + preview(captured, place.length));
}

void Draft::remark(const Rule& rule, std::string text, std::optional<std::size_t> culprit) {
    findings.push_back({rule.severity, rule.name, std::move(text), rule.source, culprit});
}

std::string Draft::subject(const Connection& connection, std::size_t end) {
    return fmt::format("{}{}", connection.roles_known ? "the " : "", connection.name_of(end));
}

void Report::open(Connection& connection) {
    connection.number = ++totals_.connections;
    sink_.on_connection(connection);
}

void Report::add(const Message& message) {
    ++totals_.messages;
    for (const Finding& finding : message.findings) count(finding);
    sink_.on_message(message);
}

void Report::add(const Event& event) {
    ++totals_.events;
    sink_.on_event(event);
}

void Report::add(const Stamp& stamp, const Rule& rule, std::string text) {
    const Finding finding{rule.severity, rule.name, std::move(text), rule.source};
    count(finding);
    sink_.on_finding(stamp, finding);
}

void Report::count(const Finding& finding) {
    if (finding.severity == Severity::error) ++totals_.errors;
    if (finding.severity == Severity::warning) ++totals_.warnings;
}

}  // namespace weft::decode
