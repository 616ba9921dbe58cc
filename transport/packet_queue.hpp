// The packets that a RoCE port has taken, and that its link has had no room for yet.
#pragma once

#include <vector>

#include "transport/roce_port.hpp"

namespace weft::transport {

class PacketQueue {
public:
    using Trains = std::span<const PacketBatch::Train>;

    PacketQueue() { trains_.reserve(max_trains); }

    [[nodiscard]] bool empty() const { return trains_.empty(); }
    [[nodiscard]] Trains trains() const { return Trains{trains_}.subspan(first_); }
    [[nodiscard]] std::size_t bytes() const {
        return empty() ? 0 : storage_->data() + size_ - trains().front().bytes.data();
    }
    [[nodiscard]] RocePort::Room room() const {
        if (empty()) return RocePort::Room::any;
        const bool is_half_full = trains_.size() >= max_trains / 2 || size_ >= max_size / 2;
        return is_half_full ? RocePort::Room::none : RocePort::Room::acknowledgements;
    }

    // Copies the trains, and returns how many did not fit.
    std::size_t add(Trains trains) {
        for (; !trains.empty(); trains = trains.subspan(1)) {
            const ByteView bytes = trains.front().bytes;
            if (trains_.size() == max_trains || bytes.size() > max_size - size_) break;
            const MutableBytes copy = std::span{*storage_}.subspan(size_, bytes.size());
            copy_bytes(copy, bytes);
            size_ += bytes.size();
            trains_.emplace_back(trains.front()).bytes = copy;
        }
        return trains.size();
    }

    // `rest` is the end of `trains()`. Storage is used again only once all have left.
    void keep(Trains rest) {
        first_ = trains_.size() - rest.size();
        if (!rest.empty()) return;
        trains_.clear();
        first_ = size_ = 0;
    }

private:
    static constexpr std::size_t max_trains = 16 * PacketBatch::max_trains;
    static constexpr std::size_t max_size = std::size_t{384} * 1024;
    using Storage = std::array<std::byte, max_size>;

    std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
    std::size_t size_ = 0;
    std::vector<PacketBatch::Train> trains_;
    std::size_t first_ = 0;
};

}  // namespace weft::transport
