// UDP datagrams on their way from protocol code to a transport, grouped for segmentation offload.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "core/base/interface.hpp"
#include "core/network/path.hpp"

namespace weft {

// Room in a peer's shared memory. A packet is built there in place, and needs no ICRC.
class PacketSink : public Interface {
public:
    virtual MutableBytes begin_packet(const Path& path, std::size_t size) = 0;
    virtual void end_packet() = 0;
    virtual void end_burst() = 0;
};

// A writer asks `has_room()` before each packet, and then cannot run out.
class PacketBatch {
public:
    static constexpr std::size_t max_packet_size = 4200;
    static constexpr std::size_t max_gso_batches = 64;
    static constexpr std::uint16_t max_gso_batch_length = 64;  // Linux's UDP_MAX_SEGMENTS.

    // Packets of one size on one path, back to back; the last may be shorter. They must leave with the
    // don't-fragment flag and the IPv4 IDs 0, 1, 2..., as Linux numbers the segments of one GSO send.
    struct GsoBatch {
        Path path;
        MutableBytes bytes;
        std::uint16_t packet_size = 0;
        std::uint16_t length = 0;

        [[nodiscard]] ByteView packet(std::size_t index) const {
            const ByteView rest = bytes.subspan(index * packet_size);
            return rest.first(std::min<std::size_t>(rest.size(), packet_size));
        }
    };

    struct Room {
        MutableBytes bytes;
        const Path* path;  // The path includes the UDP ports. In a sink there is none.
        std::uint16_t ip_id;
    };

    PacketBatch(std::uint16_t source_port, std::uint16_t destination_port)
        : source_port_(source_port), destination_port_(destination_port) {}

    void allow_gso(bool allowed) { length_limit_ = allowed ? max_gso_batch_length : 1; }
    // From now on packets go to the sink, or with null to the batch again. They count against it either way.
    void divert_to(PacketSink* sink) {
        if (PacketSink* before = std::exchange(sink_, sink)) before->end_burst();
    }
    [[nodiscard]] PacketSink* sink() const { return sink_; }
    // An urgent batch may overtake the packets that wait for room on the link. `clear` resets this.
    void set_urgent(bool urgent) { is_urgent_ = urgent; }
    [[nodiscard]] bool is_urgent() const { return is_urgent_; }

    [[nodiscard]] bool has_room() const { return size_ < target_size && count_ < max_gso_batches; }
    [[nodiscard]] std::size_t size() const { return size_; }  // The size is in bytes.
    [[nodiscard]] bool empty() const { return count_ == 0; }
    [[nodiscard]] std::span<const GsoBatch> gso_batches() const { return {gso_batches_.data(), count_}; }

    // The receiving host hands a whole GSO batch to one process, so only packets of one `flow` share one.
    Room add(Path path, std::optional<std::uint32_t> flow, std::size_t size) {
        assert(has_room() && size <= max_packet_size);
        path.source.port = path.flow_port != 0 ? path.flow_port : source_port_;
        path.destination.port = destination_port_;
        if (sink_ != nullptr) {
            size_ += size + overhead_in_sink;
            flow_.reset();
            return {sink_->begin_packet(path, size), nullptr, 0};
        }
        const MutableBytes bytes{storage_->data() + size_, size};
        size_ += size;
        if (count_ == 0 || !flow || flow != flow_ || !fits(gso_batches_[count_ - 1], path, size)) {
            gso_batches_[count_++] = {path, bytes.first(0), static_cast<std::uint16_t>(size)};
        }
        flow_ = flow;
        GsoBatch& gso_batch = gso_batches_[count_ - 1];
        gso_batch.bytes = {gso_batch.bytes.data(), gso_batch.bytes.size() + size};
        return {bytes, &gso_batch.path, gso_batch.length++};
    }

    // Appends a GSO batch whose bytes stay in another batch.
    void borrow(const GsoBatch& gso_batch) { gso_batches_.at(count_++) = gso_batch; }

    void clear() {
        size_ = count_ = 0;
        is_urgent_ = false;
    }

private:
    static constexpr std::size_t target_size = std::size_t{132} * 1024;
    static constexpr std::size_t max_gso_batch_size = 65'400;  // With its headers, it must fit one IP packet.
    static constexpr std::size_t overhead_in_sink = 80;
    using Storage = std::array<std::byte, target_size + max_packet_size>;

    [[nodiscard]] bool fits(const GsoBatch& gso_batch, const Path& path, std::size_t size) const {
        return gso_batch.length < length_limit_ && size <= gso_batch.packet_size &&
               gso_batch.bytes.size() == std::size_t{gso_batch.length} * gso_batch.packet_size &&
               gso_batch.bytes.size() + size <= max_gso_batch_size && gso_batch.path == path;
    }

    std::uint16_t source_port_;
    std::uint16_t destination_port_;
    std::uint16_t length_limit_ = max_gso_batch_length;
    bool is_urgent_ = false;
    PacketSink* sink_ = nullptr;
    std::optional<std::uint32_t> flow_;
    std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
    std::size_t size_ = 0;
    std::size_t count_ = 0;
    std::array<GsoBatch, max_gso_batches> gso_batches_;
};

}  // namespace weft
