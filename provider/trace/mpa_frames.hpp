// Finds the frames in one direction of an MPA stream. Unlike the deframer, it checks and removes nothing.
#pragma once

#include <optional>

#include "core/network/frame_batch.hpp"
#include "ddp_rdmap/segment.hpp"
#include "mpa/frame_cutter.hpp"

namespace weft::provider::tracing {

struct MpaFrame {
    enum class Kind : std::uint8_t { setup, fpdu, foreign };

    Kind kind = Kind::foreign;
    ByteView bytes;
    bool has_markers = false;
    std::uint64_t position = 0;  // An FPDU begins this many bytes after the first one.

    // Only a set-up frame can ask.
    [[nodiscard]] bool asks_for_markers() const;

    // The other functions are for an FPDU. `index` counts from its length field, and leaves markers out.
    [[nodiscard]] std::size_t offset_of(std::size_t index) const;
    [[nodiscard]] std::size_t ulpdu_size() const;
    // Copies as much of the ULPDU as fits, and returns that.
    ByteView read_ulpdu(MutableBytes out) const;
    [[nodiscard]] std::optional<rdmap::Header> header() const;
};

class MpaFrames {
public:
    void set_markers(bool markers) { markers_ = markers; }
    [[nodiscard]] bool awaits_setup() const { return next_ == MpaFrame::Kind::setup; }

    // Takes bytes off `input`, and none beyond the next frame. The frame is good until the next call.
    std::optional<MpaFrame> next(ByteView& input);
    // Passes over an outgoing batch. A set-up frame is alone in its own.
    void skip(const FrameBatch& batch) {
        if (std::exchange(next_, MpaFrame::Kind::fpdu) == MpaFrame::Kind::fpdu) position_ += batch.size();
    }
    // Returns what has come of a frame that will never be whole.
    ByteView take_rest() { return cutter_.take_gathered(); }
    // Visits the frames of an outgoing batch, which knows where they end.
    template <typename Visit>
    void for_each_in(const FrameBatch& batch, Visit visit) {
        auto piece = batch.pieces().begin();
        ByteView rest;
        std::size_t start = 0;
        for (const std::size_t end : batch.frame_ends()) {
            const std::size_t size = end - std::exchange(start, end);
            std::optional<ByteView> frame;
            while (!(frame = cutter_.next(rest, [&](ByteView) { return size; }))) rest = *piece++;
            visit(finish(*frame));
        }
    }

private:
    [[nodiscard]] std::size_t size_needed(ByteView start);
    MpaFrame finish(ByteView bytes);

    MpaFrame::Kind next_ = MpaFrame::Kind::setup;
    bool markers_ = false;
    std::uint64_t position_ = 0;
    mpa::FrameCutter cutter_;
};

}  // namespace weft::provider::tracing
