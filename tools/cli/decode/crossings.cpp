#include "tools/cli/decode/crossings.hpp"

#include <algorithm>
#include <utility>

namespace weft::decode {
namespace {

constexpr std::size_t most_twins_searched = 64;

std::size_t telling_bytes(const Message& message) {
    constexpr std::size_t transport_headers = 20;
    constexpr std::size_t cm_headers = 52;  // These reach to the IDs of both sides.
    return std::min(message.op.starts_with("cm-") ? cm_headers : transport_headers,
                    message.size - std::min<std::size_t>(message.size, 4));
}

// A connection that is linked, shown or has roles should be the one that stays.
int standing_of(const FileEnd& end) {
    const Connection& connection = end.joined().connection;
    return 4 * end.connection->is_linked + 2 * (connection.number != 0) + connection.roles_known;
}

// Damage on the way is what the reader must see. Otherwise the copy that a snap length cut least is best.
void keep_better_bytes(KeptMessage& kept, KeptMessage& other) {
    const auto worth = [](const Message& each) { return std::pair{each.crc == Crc::bad, each.bytes.size()}; };
    if (worth(other) <= worth(kept)) return;
    const bool went_back = kept.transfer.went_back;
    std::swap(kept.storage, other.storage);
    kept.bytes = kept.storage;
    kept.fields = std::move(other.fields);
    kept.summary = std::move(other.summary);
    kept.crc = other.crc;
    kept.transfer = other.transfer;
    kept.transfer.went_back = went_back;
}

// Notes are about one file, such as its gaps, so only those of the first copy are kept.
void merge(Crossing& crossing, std::unique_ptr<KeptMessage> copy, std::vector<Finding>& late) {
    crossing.copies.push_back(copy->stamp);
    if (crossing.message && copy->viewpoint < crossing.viewpoint) {
        crossing.viewpoint = copy->viewpoint;
        std::swap(crossing.copies.front(), crossing.copies.back());
        std::swap(crossing.message, copy);
        crossing.rules.clear();
        for (const Finding& finding : crossing.message->findings) crossing.rules.push_back(finding.rule);
    }
    for (Finding& finding : copy->findings) {
        if (finding.severity == Severity::note || std::ranges::count(crossing.rules, finding.rule) != 0)
            continue;
        crossing.rules.push_back(finding.rule);
        (crossing.message ? crossing.message->findings : late).push_back(std::move(finding));
    }
    if (!crossing.message) return;
    crossing.message->is_in_capture |= copy->is_in_capture;
    keep_better_bytes(*crossing.message, *copy);
}

}  // namespace

// FNV-1a, over the ends, the size and the headers. The CRC is left out, since a trace may have made it up.
std::uint64_t fingerprint(const Message& message) {
    constexpr std::size_t congestion_marks_at = 4;
    std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
    const auto add = [&](std::uint64_t value) { hash = (hash ^ value) * 0x100'0000'01b3; };
    const bool is_roce = message.connection.protocol == Protocol::roce;
    for (const Address& address : {message.source.mapped(), message.destination.mapped()}) {
        for (const std::byte byte : address.ip) add(std::to_integer<unsigned>(byte));
        if (!is_roce) add(address.port);
    }
    add(message.size);
    const std::size_t size = std::min(telling_bytes(message), message.bytes.size());
    for (std::size_t at = 0; at < size; ++at) {
        if (!is_roce || at != congestion_marks_at) add(std::to_integer<unsigned>(message.bytes[at]));
    }
    // The last bytes must reach the top bits too, by which samples are chosen.
    return (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
}

bool is_recognisable(const Message& message) {
    constexpr std::uint32_t cm_qp = 1;
    const bool is_understood =
        message.op != "unknown" && (message.transfer.datagram_qp != cm_qp || message.op.starts_with("cm-"));
    return message.bytes.size() >= message.size ||
           (is_understood && message.bytes.size() >= telling_bytes(message));
}

void move_to_sender(Message& message, std::size_t sender) {
    for (Finding& finding : message.findings) {
        if (finding.culprit) finding.culprit = *finding.culprit == message.sender ? sender : 1 - sender;
    }
    message.sender = sender;
}

void link(FileEnd one, FileEnd other) {
    if (&one.joined() == &other.joined()) return;
    if (standing_of(other) > standing_of(one)) std::swap(one, other);
    if (other.connection->is_linked) return;
    for (const auto& [from, to] : {std::pair{other, one}, {other.peer(), one.peer()}}) {
        if (from.state().trace != 0) to.state().note_trace(from.state().trace);
        to.state().latest_received = std::max(to.state().latest_received, from.state().latest_received);
        if (from.state().datagram_qp) to.state().datagram_qp = from.state().datagram_qp;
    }
    *other.connection = {one.connection->joined, other.end != one.joined_end(), true,
                         other.connection->latest_crossing};
    one.connection->is_linked = true;
}

// TCP delivers equal messages in their order. Of RoCE's, the latest is most likely the one that arrived.
std::shared_ptr<Crossing> Crossings::find(std::uint64_t key, const Message& copy, std::uint64_t after) const {
    const auto suits = [&](const Crossing& crossing) {
        return !crossing.is_in(copy.stamp.frame.file) &&
               (copy.viewpoint != Viewpoint::sent || crossing.viewpoint != Viewpoint::sent);
    };
    const bool in_order = copy.connection.protocol == Protocol::iwarp;
    auto at = by_key_.upper_bound({key, in_order ? after : UINT64_MAX});
    if (at != by_key_.end() && at->first.first == key && suits(*at->second)) return at->second;
    for (std::size_t tries = 0; tries < most_twins_searched && at != by_key_.begin(); ++tries) {
        if ((--at)->first.first != key) break;
        if (suits(*at->second)) return at->second;
    }
    return nullptr;
}

std::shared_ptr<Crossing> Crossings::add(std::unique_ptr<KeptMessage> copy, const FileEnd& sender,
                                         std::vector<Finding>& late) {
    const std::uint64_t key = fingerprint(*copy);
    const std::uint32_t file = copy->stamp.frame.file;
    const Viewpoint viewpoint = copy->viewpoint;
    const bool may_come_after_exit =
        copy->op == "ack" || copy->op.starts_with("cm-disconnect") || copy->transfer.went_back;
    std::uint64_t& latest = sender.connection->latest_crossing.at(sender.end);
    std::shared_ptr<Crossing> crossing = find(key, *copy, latest);
    move_to_sender(*copy, 0);
    if (crossing) {
        link(crossing->sender, sender);
        // The receiver's clock put this one too early, so its serial does not show what it has overtaken.
        if (crossing->viewpoint == Viewpoint::received && viewpoint != Viewpoint::received)
            sender.peer().state().latest_received = serial_ + 1;
        merge(*crossing, std::move(copy), late);
    } else {
        crossing = std::make_shared<Crossing>(
            Crossing{key, ++serial_, sender, {copy->stamp}, viewpoint, copy->transfer.datagram_qp});
        for (const Finding& finding : copy->findings) crossing->rules.push_back(finding.rule);
        crossing->message = std::move(copy);
        by_key_.emplace(std::pair{key, serial_}, crossing);
        by_age_.push_back(crossing);
    }
    crossing->may_come_after_exit |= may_come_after_exit;
    latest = std::max(latest, crossing->serial);

    if (viewpoint == Viewpoint::sent) sender.state().note_trace(file);
    if (viewpoint == Viewpoint::received) {
        JoinedConnection::End& receiver = sender.peer().state();
        receiver.note_trace(file);
        receiver.latest_received = std::max(receiver.latest_received, crossing->serial);
        receiver.datagram_qp = crossing->datagram_qp;
    }
    return crossing;
}

std::shared_ptr<Crossing> Crossings::take_oldest() {
    std::shared_ptr<Crossing> crossing = std::move(by_age_.front());
    by_age_.pop_front();
    by_key_.erase({crossing->key, crossing->serial});
    return crossing;
}

}  // namespace weft::decode
