#include "tools/cli/decode/tcp_connection.hpp"

#include "tools/cli/decode/iwarp_fields.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

using SetupKind = mpa::SetupFrame::Kind;

// How much may wait for a retransmission. Linux's largest receive window is 6 MiB by default.
constexpr std::size_t patience_for_mpa = 8 << 20;
constexpr std::size_t patience_for_others = 256 << 10;

std::string_view text_of(ByteView bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

constexpr std::string_view key_start = "MPA ID Re";

bool may_begin_key(ByteView bytes) {
    return key_start.starts_with(text_of(bytes).substr(0, key_start.size()));
}

std::string_view explain(mpa::SetupError error) {
    switch (error) {
        case mpa::SetupError::wrong_role: return "took the same role as its peer";
        case mpa::SetupError::private_data_too_long: return "announced more than 512 bytes of private data";
        case mpa::SetupError::enhanced_data_missing: return "set the S flag, and left out IRD and ORD";
        default: return "sent something other than an MPA key";
    }
}

}  // namespace

TcpConnection::TcpConnection(Report& report, const Segment& first)
    : report_(report),
      directions_{{{*this, first.source}, {*this, first.destination}}},
      made_up_(first.made_up) {}

bool TcpConnection::is_replaced_by(const Segment& segment) const {
    const Direction& from = directions_.at(segment.source == directions_[0].source ? 0 : 1);
    if (made_up_)
        return from.is_done_with_setup() && text_of(segment.payload).starts_with("MPA ID Req Frame");
    return segment.tcp.syn && from.stream.has_started() && from.stream.syn() != segment.tcp.seq.value;
}

void TcpConnection::take(const Segment& segment, const Stamp& stamp) {
    const std::size_t from = segment.source == directions_[0].source ? 0 : 1;
    if (segment.tcp.ack && !made_up_) directions_.at(1 - from).stream.acknowledge(segment.tcp.ack->value);
    directions_.at(from).take(segment, stamp);
}

void TcpConnection::finish() {
    for (Direction& direction : directions_) direction.stream.flush();
    for (Direction& direction : directions_) direction.finish(false);
}

std::size_t TcpConnection::footprint() const {
    return sizeof(*this) + directions_[0].footprint() + directions_[1].footprint() + rules_.footprint();
}

void TcpConnection::open(const Direction& first, bool roles_known) {
    if (carries_mpa()) return;
    first_end_ = &first == directions_.data() ? 0 : 1;
    connection_ = {.ends = {first.source, directions_.at(1 - first_end_).source}, .roles_known = roles_known};
    report_.open(connection_);
    for (Direction& direction : directions_) direction.fpdus.expect_fpdus();
}

// RFC 5044 §7.1.1: either side turns CRCs on for both, and markers are asked for by their receiver.
void TcpConnection::share_framing() {
    for (Direction& direction : directions_) {
        const auto& own = rules_.setup(direction.end());
        const auto& peers = rules_.setup(1 - direction.end());
        const bool crc = (own && own->crc) || (peers && peers->crc);
        direction.fpdus.learn(crc || (own && peers) ? std::optional{crc} : std::nullopt,
                              peers ? std::optional{peers->markers} : std::nullopt);
    }
}

auto TcpConnection::Direction::peer() const -> Direction& {
    return owner_.directions_.at(this == owner_.directions_.data() ? 1 : 0);
}

std::size_t TcpConnection::Direction::footprint() const {
    return stream.footprint() + fpdus.footprint() + setup_.capacity();
}

void TcpConnection::Direction::take(const Segment& segment, const Stamp& stamp) {
    const bool goes_back = stream.goes_back(segment);
    const std::size_t repeated =
        stream.take(segment, stamp, owner_.carries_mpa() ? patience_for_mpa : patience_for_others);
    if (!owner_.carries_mpa()) return;
    if (goes_back) owner_.report_.add_retransmission(stamp, {owner_.connection_, end()});
    if (repeated != 0 && !std::exchange(noted_retransmission_, true)) {
        note(rules::retransmission, stamp,
             fmt::format("sent {} again; later repeats are not noted", counted(repeated, "byte")));
    }
    if (!noted_checksum_ && segment.has_wrong_tcp_checksum()) {
        noted_checksum_ = true;
        note(rules::tcp_checksum, stamp, "sent a wrong TCP checksum; later ones are not noted");
    }
}

// Once the peer's set-up frame has come, the next bytes can be nothing but ours.
bool TcpConnection::Direction::owes_setup() const {
    const bool has_missed_nothing = !had_hole_ && (owner_.made_up_ ? end() == 1 : stream.syn().has_value());
    return has_missed_nothing && owner_.carries_mpa() && owner_.rules_.setup(1 - end());
}

SetupKind TcpConnection::Direction::setup_kind(ByteView start) const {
    if (owner_.carries_mpa()) return end() == 0 ? SetupKind::request : SetupKind::reply;
    return text_of(start).starts_with("MPA ID Rep") ? SetupKind::reply : SetupKind::request;
}

void TcpConnection::Direction::on_bytes(ByteView bytes, const Stamp& stamp) {
    stamp_ = stamp;
    if (phase_ == Phase::before_setup) return read_setup(bytes);
    if (phase_ == Phase::fpdus) fpdus.feed(bytes, stamp);
}

// RFC 5044 §7.1.3 lets the applications talk first, so a set-up frame may begin any segment.
void TcpConnection::Direction::read_setup(ByteView bytes) {
    std::vector<std::byte> gathered = std::exchange(setup_, {});
    if (!gathered.empty()) {
        std::ranges::copy(bytes, std::back_inserter(gathered));
        if (may_begin_key(gathered) || owes_setup()) bytes = gathered;
    }
    if (!may_begin_key(bytes) && !owes_setup()) {
        // A stream that was seen from its start has no FPDUs before its set-up frame.
        if (had_hole_ || !stream.syn() || owner_.made_up_) fpdus.feed(bytes, stamp_);
        return;
    }
    const std::size_t size = report_setup(bytes, bytes.size());
    if (phase_ == Phase::before_setup) {
        setup_.assign(bytes.begin(), bytes.end());
    } else if (size < bytes.size()) {
        on_bytes(bytes.subspan(size), stamp_);
    }
}

// Returns the frame's size. The phase stays as it is if the frame is not whole yet.
std::size_t TcpConnection::Direction::report_setup(ByteView bytes, std::size_t captured) {
    const SetupKind kind = setup_kind(bytes);
    ByteView rest = bytes;
    auto outcome = mpa::SetupReader{kind}.feed(rest);
    if (outcome && !*outcome) return 0;
    const std::size_t size = bytes.size() - rest.size();
    owner_.open(kind == SetupKind::request ? *this : peer(), true);
    Draft message = draft(stamp_, bytes.first(std::min(size, captured)), size);
    if (!outcome) {
        message.op = "invalid";
        message.title = "Invalid set-up frame";
        message.say("\"{}\"", ascii(text_of(message.bytes).substr(0, 16)));
        message.add_data(iwarp_field::unknown, {0, size}, message.bytes);
        message.blame(rules::bad_setup, "{}", explain(outcome.error()));
        owner_.rules_.lose_order();
        stop();
    } else {
        mpa::SetupFrame& frame = **outcome;
        if (frame.enhanced && captured < mpa::SetupFrame::header_size + mpa::Enhanced::size) {
            frame.enhanced.reset();
            owner_.rules_.lose_order();
        }
        const bool saw_no_request = !owner_.rules_.setup(0) && !peer().stream.syn();
        if (kind == SetupKind::reply && (saw_no_request || peer().stream.is_behind()))
            owner_.rules_.lose_order();
        describe_setup(message, frame);
        owner_.rules_.on_setup(message, frame);
        phase_ = Phase::fpdus;
        fpdus.begin();
        owner_.share_framing();
        // RFC 5044 §7.1.2, rule 2: after a reject, the applications may use the connection as they like.
        if (frame.rejected) {
            stop();
            peer().stop();
        }
    }
    publish(message, 0);
    return size;
}

void TcpConnection::Direction::on_hole(std::uint64_t size, Hole kind, const Stamp& stamp) {
    const std::uint64_t missing = kind == Hole::gap ? size : 0;
    if (phase_ == Phase::before_setup) {
        std::vector<std::byte> frame = std::exchange(setup_, {});
        const std::size_t captured = frame.size();
        if (captured >= mpa::SetupFrame::header_size) {
            frame.resize(captured + std::min<std::uint64_t>(size, mpa::SetupFrame::max_private_data));
            if (const std::size_t taken = report_setup(frame, captured)) size -= taken - captured;
        }
    }
    had_hole_ = true;
    if (phase_ == Phase::over) return;
    if (size != 0) fpdus.skip(size);
    stamp_ = stamp;
    missing_ += missing;
    if (fpdus.is_in_step()) return;
    owner_.rules_.lose_track(end());
}

void TcpConnection::Direction::on_fin(const Stamp& stamp) {
    stamp_ = stamp;
    finish(true);
}

void TcpConnection::Direction::finish(bool by_fin) {
    if (phase_ == Phase::over) return;
    if (setup_.size() >= key_start.size())
        owner_.open(setup_kind(setup_) == SetupKind::request ? *this : peer(), true);
    const bool in_step = fpdus.is_in_step() || !setup_.empty();
    const std::uint64_t left = fpdus.finish() + setup_.size();
    stop();
    if (!owner_.carries_mpa()) return;
    if (missing_ != 0)
        note(rules::gap, stamp_, fmt::format("sent {} that the capture lacks", counted(missing_, "byte")));
    if (left <= missing_) return;
    if (by_fin && in_step) {
        note(rules::closed_early, stamp_,
             fmt::format("closed the connection {} into a frame", counted(left, "byte")));
    } else {
        note(rules::skipped, stamp_,
             fmt::format("ends with {} in which no whole frame was found", counted(left - missing_, "byte")));
    }
}

void TcpConnection::Direction::on_fpdu(const Fpdu& fpdu) {
    const bool is_first = !owner_.carries_mpa();
    owner_.open(*this, false);
    phase_ = Phase::fpdus;
    IwarpRules& checks = owner_.rules_;
    if (fpdu.skipped != 0) checks.lose_track(end());
    if (!owner_.made_up_ && peer().stream.is_behind()) checks.lose_order();

    Draft message = draft(fpdu.stamp, fpdu.wire, fpdu.size);
    if (const auto segment = describe_fpdu(message, fpdu)) {
        checks.on_segment(message, *segment);
    } else {
        checks.lose_track(end());
    }
    if (is_first) {
        message.remark(rules::mid_connection,
                       "the capture lacks the set-up frames, so CRCs and markers are inferred");
    }
    publish(message, fpdu.skipped);
}

Draft TcpConnection::Direction::draft(const Stamp& stamp, ByteView bytes, std::size_t size) const {
    Draft message = owner_.report_.draft();
    message.stamp = stamp;
    message.connection = owner_.connection_;
    message.sender = end();
    message.source = source;
    message.destination = peer().source;
    message.bytes = bytes;
    message.size = size;
    return message;
}

void TcpConnection::Direction::publish(Draft& message, std::uint64_t skipped) {
    const std::uint64_t missing = std::exchange(missing_, 0);
    if (missing != 0) {
        message.remark(rules::gap, fmt::format("the capture lacks {} that {} sent before this",
                                               counted(missing, "byte"), the_sender));
    }
    if (skipped > missing) {
        message.remark(rules::skipped, fmt::format("no FPDU was found in {} before this",
                                                   counted(skipped - missing, "byte")));
    }
    owner_.report_.add(message);
}

void TcpConnection::Direction::note(const Rule& rule, const Stamp& stamp, std::string_view text) const {
    owner_.report_.add(stamp, rule.finding(fmt::format("{} {}", the_sender, text)),
                       Party{owner_.connection_, end()});
}

}  // namespace weft::decode
