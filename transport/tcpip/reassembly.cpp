// Keeps the list of islands beyond RCV.NXT.
#include "transport/tcpip/reassembly.hpp"

namespace weft::tcpip {

void Reassembly::insert(Seq next, Seq seq, ByteView data) {
    move_to(next);
    const SeqRange added{seq, seq + data.size()};
    SeqRange joined = added;
    std::erase_if(islands_, [&](const SeqRange& island) {
        if (island.end < added.start || added.end < island.start) return false;
        joined = {std::min(joined.start, island.start), std::max(joined.end, island.end)};
        return true;
    });
    if (islands_.size() == max_islands) return;
    islands_.push_back(joined);
    bytes_.write(seq - start_, data);
}

Payload Reassembly::take(Seq next) {
    move_to(next);
    Seq end = next;
    std::erase_if(islands_, [&](const SeqRange& island) {
        if (island.start > next) return false;
        end = std::max(end, island.end);
        return true;
    });
    return bytes_.read(0, end - next);
}

SackBlocks Reassembly::blocks(std::size_t limit) const {
    SackBlocks sack{.count = std::min(limit, islands_.size())};
    std::copy_n(islands_.rbegin(), sack.count, sack.blocks.begin());
    return sack;
}

void Reassembly::move_to(Seq next) {
    if (islands_.empty()) {
        bytes_.start_over();
    } else {
        bytes_.advance((next - start_) % bytes_.capacity());
    }
    start_ = next;
}

}  // namespace weft::tcpip
