// The sending half of MPA, which turns ULPDUs into FPDUs.
#pragma once

#include "core/network/frame_batch.hpp"
#include "mpa/fpdu.hpp"

namespace weft::mpa {

// For each FPDU: `begin`, then `copy` or `borrow` exactly the ULPDU's bytes, then `finish`.
class Framer {
public:
    explicit Framer(Framing framing) : framing_(framing) {}

    [[nodiscard]] Framing framing() const { return framing_; }

    void begin(FrameBatch& batch, std::size_t ulpdu_size);
    void copy(ByteView bytes);
    // This takes application memory, which stays mapped until the batch is sent but may change meanwhile.
    void borrow(ByteView bytes);
    void finish();

    void write(FrameBatch& batch, ByteView ulpdu);

private:
    void insert_marker_if_due();

    Framing framing_;
    FrameBatch* batch_ = nullptr;
    std::size_t ulpdu_size_ = 0;
    // Positions in the stream, counted from the end of the set-up frame.
    std::uint64_t position_ = 0;
    std::uint64_t fpdu_start_ = 0;
    std::uint64_t length_field_ = 0;
};

}  // namespace weft::mpa
