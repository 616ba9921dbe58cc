#include "tools/cli/decode/tcp_stream.hpp"

#include <algorithm>

namespace weft::decode {

std::int64_t TcpStream::offset_of(std::uint32_t sequence) const {
    return next_ + static_cast<std::int32_t>(sequence - static_cast<std::uint32_t>(next_));
}

std::size_t TcpStream::take(const Segment& segment, const Stamp& stamp, std::size_t patience) {
    const std::uint32_t first = segment.tcp.seq.value + (segment.tcp.syn ? 1 : 0);
    if (!std::exchange(started_, true)) {
        next_ = acknowledged_ = highest_ = first;
        if (segment.tcp.syn) syn_ = segment.tcp.seq.value;
    }
    if (segment.size == 0 && !segment.tcp.fin) return 0;

    // A trace holds each byte once, in order.
    const std::int64_t offset = segment.made_up ? next_ : offset_of(first);
    const std::size_t repeated =
        std::min<std::size_t>(std::max<std::int64_t>(next_ - offset, 0), segment.size);
    highest_ = std::max(highest_, offset + static_cast<std::int64_t>(segment.size));
    if (closed_) return repeated;
    if (offset > next_) {
        hold(offset, segment, stamp);
    } else {
        deliver(offset, segment.payload, segment.size, segment.tcp.fin && !segment.made_up, stamp);
    }
    release();
    while (held_size_ > patience) pass_gap();
    return repeated;
}

bool TcpStream::goes_back(const Segment& segment) const {
    return started_ && !segment.made_up && segment.size != 0 && offset_of(segment.tcp.seq.value) < highest_;
}

void TcpStream::acknowledge(std::uint32_t sequence) {
    if (!started_) return;
    acknowledged_ = std::max(acknowledged_, offset_of(sequence));
    release();
}

void TcpStream::flush() {
    while (!held_.empty()) pass_gap();
    // An ACK for one more byte may be for a FIN.
    if (!closed_ && acknowledged_ > next_ + 1) {
        reader_.on_hole(acknowledged_ - next_, Hole::gap, latest_);
        next_ = acknowledged_;
    }
}

void TcpStream::hold(std::int64_t offset, const Segment& segment, const Stamp& stamp) {
    const auto [place, is_new] = held_.try_emplace(offset);
    Held& held = place->second;
    if (!is_new && held.size >= segment.size) return;
    if (!is_new) held_size_ -= held.footprint();
    held = {{segment.payload.begin(), segment.payload.end()}, segment.size, segment.tcp.fin, stamp};
    held_size_ += held.footprint();
}

void TcpStream::deliver(std::int64_t offset, ByteView bytes, std::size_t size, bool fin, const Stamp& stamp) {
    const auto old = static_cast<std::size_t>(next_ - offset);
    if (closed_ || old > size || (old == size && !fin)) return;
    if (stamp.frame.number > latest_.frame.number) latest_ = stamp;
    next_ += static_cast<std::int64_t>(size - old);
    if (old < bytes.size()) reader_.on_bytes(bytes.subspan(old), latest_);
    if (const std::size_t cut = size - std::max(old, bytes.size())) reader_.on_hole(cut, Hole::cut, latest_);
    closed_ = fin;
    if (fin) reader_.on_fin(latest_);
}

// A gap is not declared before a later packet is here: some captures show an ACK before what it acknowledges.
void TcpStream::release() {
    while (!held_.empty() && held_.begin()->first <= std::max(next_, acknowledged_)) {
        const auto node = held_.extract(held_.begin());
        const Held& held = node.mapped();
        held_size_ -= held.footprint();
        if (node.key() > next_ && !closed_) {
            const std::int64_t size = node.key() - next_;
            next_ = node.key();
            reader_.on_hole(size, Hole::gap, held.stamp);
        }
        deliver(node.key(), held.bytes, held.size, held.fin, held.stamp);
    }
}

void TcpStream::pass_gap() {
    acknowledged_ = held_.begin()->first;
    release();
}

}  // namespace weft::decode
