// A queue of the packets that a RoCE port has accepted, but for which its link has had no room yet.
#pragma once

#include <vector>

#include "transport/roce_port.hpp"

namespace weft::transport {

class PacketQueue {
public:
    using GsoBatches = std::span<const PacketBatch::GsoBatch>;

    PacketQueue() { gso_batches_.reserve(max_gso_batches); }

    [[nodiscard]] bool empty() const { return gso_batches_.empty(); }
    [[nodiscard]] GsoBatches gso_batches() const { return GsoBatches{gso_batches_}.subspan(first_); }
    [[nodiscard]] std::size_t bytes() const {
        return empty() ? 0 : storage_->data() + size_ - gso_batches().front().bytes.data();
    }
    [[nodiscard]] RocePort::Room room() const {
        if (empty()) return RocePort::Room::any;
        const bool is_half_full = gso_batches_.size() >= max_gso_batches / 2 || size_ >= max_size / 2;
        return is_half_full ? RocePort::Room::none : RocePort::Room::acknowledgements;
    }

    // Copies the GSO batches, and returns how many did not fit.
    std::size_t add(GsoBatches gso_batches) {
        for (; !gso_batches.empty(); gso_batches = gso_batches.subspan(1)) {
            const ByteView bytes = gso_batches.front().bytes;
            if (gso_batches_.size() == max_gso_batches || bytes.size() > max_size - size_) break;
            const MutableBytes copy = std::span{*storage_}.subspan(size_, bytes.size());
            copy_bytes(copy, bytes);
            size_ += bytes.size();
            gso_batches_.emplace_back(gso_batches.front()).bytes = copy;
        }
        return gso_batches.size();
    }

    // `rest` is the tail of `gso_batches()`. Storage is used again only once all have left.
    void keep(GsoBatches rest) {
        first_ = gso_batches_.size() - rest.size();
        if (!rest.empty()) return;
        gso_batches_.clear();
        first_ = size_ = 0;
    }

private:
    static constexpr std::size_t max_gso_batches = 16 * PacketBatch::max_gso_batches;
    static constexpr std::size_t max_size = std::size_t{384} * 1024;
    using Storage = std::array<std::byte, max_size>;

    std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
    std::size_t size_ = 0;
    std::vector<PacketBatch::GsoBatch> gso_batches_;
    std::size_t first_ = 0;
};

}  // namespace weft::transport
