// Cuts one direction of a stream into FPDUs. Unlike a receiver it goes on after damage and holes, and can
// begin anywhere: it then looks for bytes that can only be an FPDU, and infers the framing from them.
#pragma once

#include <vector>

#include "mpa/fpdu.hpp"
#include "tools/cli/decode/model.hpp"

namespace weft::decode {

struct Fpdu {
    Stamp stamp;
    ByteView wire;                          // The FPDU, as far as it was captured.
    std::size_t size = 0;                   // Its size on the wire.
    ByteView plain;                         // `wire` without its markers.
    std::optional<std::uint64_t> position;  // Its distance from an earlier marker, if markers are on.
    Crc crc = Crc::off;
    bool has_bad_marker = false;
    std::uint64_t skipped = 0;  // Bytes since the FPDU before it, with those in holes.

    [[nodiscard]] std::size_t ulpdu_size() const { return load_be<std::uint16_t>(plain, 0); }
    [[nodiscard]] ByteView ulpdu() const {
        return plain.subspan(mpa::length_size, std::min(ulpdu_size(), plain.size() - mpa::length_size));
    }
};

class FpduReader {
public:
    class Output : public Interface {
    public:
        virtual void on_fpdu(const Fpdu& fpdu) = 0;
    };

    explicit FpduReader(Output& output) : output_(output) {}

    // The next byte is the first after a set-up frame.
    void begin();
    // Records what the set-up frames have settled so far.
    void learn(std::optional<bool> crc, std::optional<bool> markers);
    // Less evidence will do, because the connection is known to carry MPA.
    void expect_fpdus() { expected_ = true; }

    // Takes what one TCP segment adds.
    void feed(ByteView bytes, const Stamp& stamp);
    void skip(std::uint64_t size);
    // Returns how many bytes follow the last FPDU.
    std::uint64_t finish();

    [[nodiscard]] bool is_in_step() const { return at_boundary_; }
    [[nodiscard]] std::size_t footprint() const {
        return window_.capacity() + edges_.capacity() * sizeof(Edge);
    }

private:
    // Where a TCP segment ended.
    struct Edge {
        std::uint64_t offset;
        Stamp stamp;
    };
    // One way to read the bytes at the front as an FPDU.
    struct Shape {
        std::size_t size = 0;
        std::optional<std::uint64_t> position;
    };
    struct Evidence {
        int weight = 0;
        bool is_pending = false;  // More bytes would tell more.
    };
    // The size of the hole that follows the window, once no more bytes can join it. 0 at the stream's end.
    using Closure = std::optional<std::uint64_t>;

    [[nodiscard]] ByteView rest() const { return ByteView{window_}.subspan(consumed_); }
    [[nodiscard]] std::vector<Edge>::const_iterator edge_from(std::uint64_t offset) const;
    [[nodiscard]] bool is_edge(std::uint64_t offset) const;
    [[nodiscard]] std::optional<std::uint64_t> known_position() const;
    // RFC 5044 §4.3: FPDUs and markers begin on whole words, so no marker splits a length.
    [[nodiscard]] bool is_aligned() const { return known_position().value_or(0) % 4 == 0; }
    [[nodiscard]] std::optional<Shape> shape_with(std::optional<std::uint64_t> position) const;
    [[nodiscard]] std::vector<std::optional<std::uint64_t>> possible_positions() const;
    Evidence weigh(const Shape& shape, Closure closure);
    std::optional<Shape> search(Closure closure);
    std::optional<Shape> locate(Closure closure);
    std::optional<Shape> drain(Closure closure);
    void emit(const Shape& shape);
    void judge(Fpdu& fpdu);
    void advance(std::size_t size);
    void compact();

    Output& output_;
    std::vector<std::byte> window_;  // It holds at most a few FPDUs and a segment.
    std::vector<Edge> edges_;
    std::size_t consumed_ = 0;
    std::uint64_t offset_ = 0;    // Where `rest()` begins in the stream.
    std::uint64_t owed_ = 0;      // The rest of an FPDU that has a hole, and has been reported.
    std::uint64_t reported_ = 0;  // Where the last FPDU ended.
    std::size_t doubted_ = 0;     // This much of a damaged FPDU stays in the window, to be searched.

    bool expected_ = false;
    bool at_boundary_ = false;  // An FPDU should start here.
    std::optional<bool> crc_;
    std::optional<bool> markers_;
    std::optional<std::uint64_t> origin_;  // The offset of a marker, if there are any.
    std::uint64_t unmarked_run_ = 0;
    std::uint64_t effort_ = 1 << 20;  // How many bytes the search may still go over a second time.
};

}  // namespace weft::decode
