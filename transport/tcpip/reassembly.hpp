// Holds bytes that arrived ahead of a gap, and describes them for SACK (RFC 2018 §4).
#pragma once

#include <vector>

#include "transport/tcpip/byte_ring.hpp"
#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

class Reassembly {
public:
    static constexpr std::size_t max_islands = 128;

    explicit Reassembly(std::size_t window) : bytes_(window) { islands_.reserve(max_islands); }

    [[nodiscard]] bool empty() const { return islands_.empty(); }
    // The data lies within the window that starts at `next`, RCV.NXT. It is dropped if it would make one
    // island too many.
    void insert(Seq next, Seq seq, ByteView data);
    // The bytes that follow `next` with no gap, if any. They stay valid until the next `insert`.
    Payload take(Seq next);
    // The most recently changed block comes first.
    [[nodiscard]] SackBlocks blocks(std::size_t limit) const;

private:
    void move_to(Seq next);

    ByteRing bytes_;
    Seq start_;
    std::vector<SeqRange> islands_;  // They neither touch nor overlap. The most recently changed is last.
};

}  // namespace weft::tcpip
