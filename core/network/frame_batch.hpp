// Whole frames on their way from protocol code to a transport, as a gather list.
#pragma once

#include <array>
#include <memory>

#include "core/base/bytes.hpp"

namespace weft {

// Small or changeable bytes are copied into the batch; the rest is borrowed until the batch has been sent.
// A writer asks `has_room()` before each frame, and then cannot run out.
class FrameBatch {
public:
    static constexpr std::size_t max_frame_size = 66 * 1024;  // The largest FPDU, markers included.
    static constexpr std::size_t target_size = 192 * 1024;
    static constexpr std::size_t max_size = target_size + max_frame_size;
    static constexpr std::size_t max_pieces = 1024;  // IOV_MAX
    static constexpr std::size_t max_frames = 1024;

    [[nodiscard]] bool has_room() const { return size_ < target_size && frame_count_ < frame_limit_; }
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] std::size_t size() const { return size_; }
    // One piece may hold several frames, and one frame several pieces.
    [[nodiscard]] std::span<const ByteView> pieces() const { return {pieces_.data(), piece_count_}; }
    // Where each frame ends, in bytes from the start of the batch.
    [[nodiscard]] std::span<const std::uint32_t> frame_ends() const { return {ends_.data(), frame_count_}; }

    // Limits a batch to one frame, so that fault injection can act on each before the next is written.
    void take_frames_singly() { frame_limit_ = 1; }

    // Appends `size` bytes for the caller to fill.
    MutableBytes extend(std::size_t size) {
        assert(size_ + size <= max_size);
        const MutableBytes added{storage_->data() + stored_, size};
        if (last_piece_is_stored_) {
            ByteView& last = pieces_[piece_count_ - 1];
            last = {last.data(), last.size() + size};
        } else {
            pieces_[piece_count_++] = added;
        }
        last_piece_is_stored_ = true;
        stored_ += size;
        size_ += size;
        return added;
    }

    void copy(ByteView bytes) { copy_bytes(extend(bytes.size()), bytes); }

    void borrow(ByteView bytes) {
        // One slot always stays free, for whatever is copied next.
        if (bytes.size() < worth_borrowing || piece_count_ + 2 > max_pieces) return copy(bytes);
        pieces_[piece_count_++] = bytes;
        last_piece_is_stored_ = false;
        size_ += bytes.size();
    }

    void end_frame() { ends_[frame_count_++] = static_cast<std::uint32_t>(size_); }

    // Calls `visit` with each piece of the last `size` bytes, in order.
    template <typename Visit>
    void for_each_of_last(std::size_t size, Visit visit) const {
        if (size == 0) return;
        std::size_t index = piece_count_ - 1;
        for (; size > pieces_[index].size(); --index) size -= pieces_[index].size();
        visit(pieces_[index].last(size));
        while (++index < piece_count_) visit(pieces_[index]);
    }

    void clear() {
        size_ = stored_ = piece_count_ = frame_count_ = 0;
        last_piece_is_stored_ = false;
    }

private:
    // Below this, a copy costs less than one more piece for the kernel to walk.
    static constexpr std::size_t worth_borrowing = 512;
    using Storage = std::array<std::byte, max_size>;

    std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
    std::size_t size_ = 0;
    std::size_t stored_ = 0;
    std::size_t piece_count_ = 0;
    std::size_t frame_count_ = 0;
    std::size_t frame_limit_ = max_frames;
    bool last_piece_is_stored_ = false;
    std::array<ByteView, max_pieces> pieces_;
    std::array<std::uint32_t, max_frames> ends_{};
};

}  // namespace weft
