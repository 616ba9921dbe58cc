// Applies acknowledgements to the segments in flight, and judges which are lost.
#include "transport/tcpip/scoreboard.hpp"

namespace weft::tcpip {

void Scoreboard::add(SeqRange range, Instant now) {
    const auto size = static_cast<std::uint32_t>(range.end - range.start);
    sent_.push() = {range.start.value, size, ++transmissions_, now.time_since_epoch(),
                    Fate::in_flight,   false};
    bytes_in(Fate::in_flight) += size;
}

Scoreboard::News Scoreboard::acknowledge(Seq ack, std::span<const SeqRange> sacked, Instant now) {
    News news;
    bool ambiguous = false;
    while (!sent_.empty() && sent_[0].range().start < ack) {
        Sent& first = sent_[0];
        if (ack < first.range().end) {
            const auto part = static_cast<std::uint32_t>(ack - first.range().start);
            bytes_in(first.fate) -= part;
            first.start += part;
            first.size -= part;
            break;
        }
        ambiguous = ambiguous || first.resent;
        if (first.fate == Fate::sacked) {
            --sacked_segments_;
        } else {
            note_delivery(first, news, now);
        }
        bytes_in(first.fate) -= first.size;
        sent_.pop();
    }
    // RFC 6298 §3 (Karn): an ACK that waited for a retransmission measures nothing.
    if (ambiguous) news.round_trip.reset();

    for (const SeqRange& block : sacked) {
        for (std::size_t i = 0; i < sent_.size() && sent_[i].range().end <= block.end; ++i) {
            Sent& segment = sent_[i];
            if (segment.fate == Fate::sacked || segment.range().start < block.start) continue;
            set_fate(segment, Fate::sacked);
            note_delivery(segment, news, now);
        }
    }
    return news;
}

void Scoreboard::note_delivery(const Sent& segment, News& news, Instant now) {
    ++news.segments;
    const Duration elapsed = now.time_since_epoch() - segment.at;
    if (!segment.resent) {
        news.round_trip = elapsed;
        min_round_trip_ = std::min(min_round_trip_, elapsed);
    } else if (elapsed < min_round_trip_) {
        return;  // Too soon: it was the earlier copy that arrived.
    }
    latest_delivered_ = std::max(latest_delivered_, segment.order);
}

bool Scoreboard::detect_losses(bool recovering, Duration smoothed_round_trip, Instant now) {
    if (!recovering && sacked_segments_ == 0) return false;
    const bool patient = !recovering && sacked_segments_ < duplicate_threshold;
    const Duration overdue = now.time_since_epoch() - smoothed_round_trip * 5 / 4;
    bool found = false;
    for (std::size_t i = 0; i < sent_.size(); ++i) {
        Sent& segment = sent_[i];
        if (segment.fate != Fate::in_flight || segment.order >= latest_delivered_) continue;
        if (patient && segment.at > overdue) continue;
        set_fate(segment, Fate::lost);
        found = true;
    }
    return found;
}

void Scoreboard::mark_first_lost() {
    if (!sent_.empty()) set_fate(sent_[0], Fate::lost);
}

void Scoreboard::mark_last_lost() {
    for (std::size_t i = sent_.size(); i-- > 0;) {
        if (sent_[i].fate != Fate::sacked || i == 0) return set_fate(sent_[i], Fate::lost);
    }
}

void Scoreboard::mark_all_lost() {
    for (std::size_t i = 0; i < sent_.size(); ++i) set_fate(sent_[i], Fate::lost);
}

SeqRange Scoreboard::take_lost(Instant now) {
    assert(has_lost());
    std::size_t index = 0;
    while (sent_[index].fate != Fate::lost) ++index;
    Sent& segment = sent_[index];
    set_fate(segment, Fate::in_flight);
    segment.order = ++transmissions_;
    segment.at = now.time_since_epoch();
    segment.resent = true;
    return segment.range();
}

void Scoreboard::set_fate(Sent& segment, Fate fate) {
    if (segment.fate == Fate::sacked) --sacked_segments_;
    if (fate == Fate::sacked) ++sacked_segments_;
    bytes_in(segment.fate) -= segment.size;
    bytes_in(fate) += segment.size;
    segment.fate = fate;
}

}  // namespace weft::tcpip
