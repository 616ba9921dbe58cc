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
                      meaning.empty() ? std::to_string(value) : fmt::format("{} ({})", value, meaning), value,
                      place.bit, place.bits});
}

void Draft::add_number(const FieldKind& kind, Place place) {
    if (wants_fields_) add_number(kind, place, number_at(place));
}

std::uint64_t Draft::number_at(Place place) const {
    std::uint64_t value = 0;
    for (std::size_t at = 0; at < place.length; ++at)
        value = value << 8 | load_be<std::uint8_t>(bytes, place.offset + at);
    if (place.bits == 0) return value;
    return value >> (8 * place.length - place.bit - place.bits) & ((std::uint64_t{1} << place.bits) - 1);
}

void Draft::add_hex(const FieldKind& kind, Place place, std::uint64_t value) {
    if (wants_fields_) add_text(kind, place, fmt::format("{:#x}", value));
}

void Draft::add_text(const FieldKind& kind, Place place, std::string_view value) {
    if (wants_fields_)
        fields.push_back(
            {&kind, place.offset, place.length, std::string{value}, std::nullopt, place.bit, place.bits});
}

void Draft::add_data(const FieldKind& kind, Place place, ByteView captured) {
    if (!wants_fields_ || place.length == 0) return;
    add_text(kind, place, counted(place.length, "byte") + preview(captured, place.length));
}

void Draft::remark(const Rule& rule, std::string text, std::optional<std::size_t> culprit) {
    findings.push_back({rule.severity, rule.name, std::move(text), rule.source, culprit});
}

Report::Report(Sink& sink)
    : sink_(sink), wants_fields_(sink.wants_fields()), wants_drafts_(sink.wants_drafts()) {
    if (sink.wants_summaries()) tally_.emplace(sink);
}

Draft Report::draft() const {
    Draft message{wants_fields_};
    message.request = request;
    message.viewpoint = viewpoint;
    message.is_in_capture = viewpoint == Viewpoint::passing;
    return message;
}

void Report::open(Connection& connection) {
    connection.number = ++totals.connections;
    if (!wants_drafts_) ties_.open(connection);
    sink_.on_connection(connection);
}

void Report::add(Message& message) {
    message.number = ++totals.messages;
    if (!wants_drafts_) ties_.tie(message);
    for (Finding& finding : message.findings) complete(finding, Party{message.connection, message.sender});
    if (tally_) tally_->add(message);
    sink_.on_message(message);
}

void Report::add(const Event& event) {
    ++totals.events;
    if (tally_) tally_->add(event);
    sink_.on_event(event);
}

void Report::add(const Stamp& stamp, Finding finding, const std::optional<Party>& party) {
    if (party && !wants_drafts_)
        finding.text = fmt::format("on connection {}, {}", party->connection.number, finding.text);
    complete(finding, party);
    sink_.on_finding(stamp, finding, party);
}

void Report::add_retransmission(const Stamp& stamp, const Party& party) {
    if (tally_) tally_->add_retransmission(party);
    sink_.on_retransmission(stamp, party);
}

void Report::finish() {
    if (tally_) tally_->finish();
    sink_.finish(totals);
}

void Report::complete(Finding& finding, const std::optional<Party>& sender) {
    if (finding.severity == Severity::error) ++totals.errors;
    if (finding.severity == Severity::warning) ++totals.warnings;
    if (!sender || wants_drafts_) return;
    const Connection& connection = sender->connection;
    std::string text;
    for (const char letter : finding.text) {
        if (letter != the_sender[0] && letter != the_receiver[0]) {
            text += letter;
            continue;
        }
        if (connection.roles_known) text += "the ";
        text += connection.name_of(letter == the_sender[0] ? sender->end : 1 - sender->end);
    }
    finding.text = std::move(text);
}

}  // namespace weft::decode
