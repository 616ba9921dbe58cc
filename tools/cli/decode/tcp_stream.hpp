// Puts one direction of a TCP connection back in order.
#pragma once

#include <map>
#include <vector>

#include "tools/cli/decode/headers.hpp"
#include "tools/cli/decode/model.hpp"

namespace weft::decode {

enum class Hole : std::uint8_t {
    cut,  // The end of a packet, beyond the snap length.
    gap,  // Packets that the capture missed.
};

class TcpStream {
public:
    // A reader is given each byte of the stream once, in order. A stamp is that of the packet that made it
    // readable.
    class Reader : public Interface {
    public:
        virtual void on_bytes(ByteView bytes, const Stamp& stamp) = 0;
        virtual void on_hole(std::uint64_t size, Hole kind, const Stamp& stamp) = 0;
        virtual void on_fin(const Stamp& stamp) = 0;
    };

    explicit TcpStream(Reader& reader) : reader_(reader) {}

    // Returns how many of its bytes had been read before. Once more than `patience` bytes wait for earlier
    // ones, those count as a gap.
    std::size_t take(const Segment& segment, const Stamp& stamp, std::size_t patience);
    // Whether the segment begins before the end of an earlier one, as a retransmission does.
    [[nodiscard]] bool goes_back(const Segment& segment) const;
    // What the peer has received will not be sent again, so there is no use in waiting for it.
    void acknowledge(std::uint32_t sequence);
    void flush();

    [[nodiscard]] bool has_started() const { return started_; }
    [[nodiscard]] std::optional<std::uint32_t> syn() const { return syn_; }
    // Whether the peer may have received bytes that the reader has not.
    [[nodiscard]] bool is_behind() const { return !started_ || (acknowledged_ > next_ && !closed_); }
    [[nodiscard]] std::size_t footprint() const { return held_size_; }

private:
    struct Held {
        std::vector<std::byte> bytes;
        std::size_t size = 0;
        bool fin = false;
        Stamp stamp;

        [[nodiscard]] std::size_t footprint() const { return bytes.size() + 2 * sizeof(Held) + 32; }
    };

    [[nodiscard]] std::int64_t offset_of(std::uint32_t sequence) const;
    void hold(std::int64_t offset, const Segment& segment, const Stamp& stamp);
    void deliver(std::int64_t offset, ByteView bytes, std::size_t size, bool fin, const Stamp& stamp);
    void release();
    void pass_gap();

    Reader& reader_;
    bool started_ = false;
    bool closed_ = false;
    std::optional<std::uint32_t> syn_;
    // Offsets are sequence numbers that do not wrap.
    std::int64_t next_ = 0;
    std::int64_t acknowledged_ = 0;
    std::int64_t highest_ = 0;
    Stamp latest_;
    std::map<std::int64_t, Held> held_;
    std::size_t held_size_ = 0;
};

}  // namespace weft::decode
