#include "tools/cli/decode/fpdu_reader.hpp"

#include "ddp_rdmap/segment.hpp"
#include "mpa/crc32c.hpp"
#include "mpa/deframer.hpp"

namespace weft::decode {
namespace {

constexpr std::size_t lead_size = 4;  // The length, and DDP's and RDMAP's control bytes.
constexpr std::size_t longest_lead = mpa::marker_size + lead_size;
constexpr std::size_t longest_header = mpa::marker_size + mpa::length_size + rdmap::Header::untagged_size;
constexpr int enough_evidence = 3;
constexpr int proof = 100;
constexpr std::uint64_t effort_per_byte = 16;

bool is_zero(ByteView word) { return load_be<std::uint32_t>(word, 0) == 0; }

// Checks for version 1 of DDP and RDMAP, and no reserved bit. One random place in 16,000 passes.
bool has_lead(ByteView bytes) {
    return bytes.size() >= lead_size && (load_be<std::uint16_t>(bytes, 2) & 0x3ff0) == 0x0140;
}

bool has_marker_and_lead(ByteView bytes) {
    return bytes.size() >= longest_lead && is_zero(bytes) && has_lead(bytes.subspan(mpa::marker_size));
}

ByteView unmarked(ByteView wire, std::optional<std::uint64_t> position, std::vector<std::byte>& storage) {
    if (!position) return wire;
    storage.clear();
    for (std::size_t at = 0; at < wire.size();) {
        const std::size_t run = std::min(wire.size() - at, mpa::distance_to_marker(*position + at));
        storage.insert(storage.end(), &wire[at], &wire[at] + run);
        at += run + mpa::marker_size;
    }
    return storage;
}

enum class HeaderKind : std::uint8_t { too_short, wrong, tagged, untagged };

HeaderKind classify_header(ByteView wire, std::optional<std::uint64_t> position) {
    std::vector<std::byte> storage;
    const ByteView plain = unmarked(wire.first(std::min(wire.size(), longest_header)), position, storage);
    if (plain.size() < lead_size) return HeaderKind::too_short;
    const std::size_t ulpdu_size = load_be<std::uint16_t>(plain, 0);
    if (!has_lead(plain) || ulpdu_size < rdmap::Header::tagged_size) return HeaderKind::wrong;
    const auto header = rdmap::Header::parse(plain.subspan(mpa::length_size));
    if (!header) return HeaderKind::too_short;
    if (!header->check() || ulpdu_size < header->size()) return HeaderKind::wrong;
    return header->tagged ? HeaderKind::tagged : HeaderKind::untagged;
}

}  // namespace

void FpduReader::begin() {
    advance(rest().size());
    compact();
    owed_ = 0;
    origin_ = reported_ = offset_;
    expected_ = at_boundary_ = true;
}

void FpduReader::learn(std::optional<bool> crc, std::optional<bool> markers) {
    if (crc) crc_ = crc;
    if (markers && (origin_ || !*markers)) markers_ = markers;
}

void FpduReader::feed(ByteView bytes, const Stamp& stamp) {
    if (edges_.empty()) edges_.push_back({offset_, stamp});
    const std::size_t owed = std::min<std::uint64_t>(owed_, bytes.size());
    owed_ -= owed;
    offset_ += owed;
    window_.insert(window_.end(), bytes.begin() + static_cast<std::ptrdiff_t>(owed), bytes.end());
    edges_.push_back({offset_ + rest().size(), stamp});
    effort_ += effort_per_byte * bytes.size();
    drain(std::nullopt);
    compact();
}

void FpduReader::skip(std::uint64_t size) {
    if (const auto shape = drain(size)) {
        owed_ = shape->size - rest().size();
        emit(*shape);
    }
    const std::uint64_t owed = std::min(owed_, size);
    if (rest().size() + size != owed) at_boundary_ = false;
    owed_ -= owed;
    advance(rest().size());
    offset_ += size;
    compact();
}

std::uint64_t FpduReader::finish() {
    // A wrong header is worth showing, although the length that came with it was never made good.
    const auto shape = drain(0);
    if (shape && classify_header(rest(), shape->position) == HeaderKind::wrong) emit(*shape);
    advance(rest().size());
    compact();
    return offset_ - std::min(offset_, reported_);
}

auto FpduReader::edge_from(std::uint64_t offset) const -> std::vector<Edge>::const_iterator {
    return std::ranges::lower_bound(edges_, offset, {}, &Edge::offset);
}

bool FpduReader::is_edge(std::uint64_t offset) const {
    const auto edge = edge_from(offset);
    return edge != edges_.end() && edge->offset == offset;
}

std::optional<std::uint64_t> FpduReader::known_position() const {
    return markers_ == true ? std::optional{offset_ - origin_.value_or(0)} : std::nullopt;
}

auto FpduReader::shape_with(std::optional<std::uint64_t> position) const -> std::optional<Shape> {
    const bool markers = position.has_value();
    if (rest().size() < mpa::length_offset(markers, position.value_or(0)) + mpa::length_size)
        return std::nullopt;
    return Shape{mpa::size_needed(rest(), markers, position.value_or(0)), position};
}

// Returns where the markers would lie if an FPDU began here. No position stands for no markers.
std::vector<std::optional<std::uint64_t>> FpduReader::possible_positions() const {
    const ByteView bytes = rest();
    if (markers_) {
        if (!is_aligned()) return {};
        return {known_position()};
    }
    if (!has_lead(bytes)) {
        // Elsewhere, four zeros are more likely to be the CRC field of the FPDU before.
        if (at_boundary_ || is_edge(offset_)) return {std::uint64_t{0}};
        return {};
    }
    std::vector<std::optional<std::uint64_t>> positions{std::nullopt};
    const std::size_t end =
        std::min({bytes.size(), mpa::marker_interval, mpa::unmarked_size(load_be<std::uint16_t>(bytes, 0))});
    for (std::size_t at = lead_size; at + mpa::marker_size <= end; at += 4) {
        if (load_be<std::uint32_t>(bytes, at) == at) positions.emplace_back(mpa::marker_interval - at);
    }
    return positions;
}

// A right CRC is proof. Without one, several signs must agree.
auto FpduReader::weigh(const Shape& shape, Closure closure) -> Evidence {
    const ByteView bytes = rest();
    const HeaderKind kind = classify_header(bytes, shape.position);
    if (kind == HeaderKind::wrong) return {};
    if (kind == HeaderKind::too_short) return {.is_pending = !closure};

    const bool starts_segment = is_edge(offset_);
    int weight = (at_boundary_ ? 2 : 0) + (expected_ ? 1 : 0) + (starts_segment ? 1 : 0) +
                 (kind == HeaderKind::untagged ? 1 : 0);
    if (!markers_ && shape.position.value_or(0) != 0) ++weight;  // A marker points here.
    if (shape.size > bytes.size()) {
        if (closure.value_or(0) == 0) return {.is_pending = !closure};
        if (!starts_segment && !at_boundary_) return {};
        return {weight + (shape.size == bytes.size() + *closure ? 2 : expected_ ? 1 : 0)};
    }

    const ByteView wire = bytes.first(shape.size);
    if (crc_ != false && effort_ >= wire.size()) {
        effort_ -= wire.size();
        if (mpa::crc_matches(wire)) return {proof};
    }
    if (crc_ == true && !at_boundary_) --weight;
    if (crc_ != true && is_zero(wire.last(mpa::crc_size))) ++weight;
    const ByteView after = bytes.subspan(shape.size);
    if (is_edge(offset_ + shape.size) || has_lead(after) || has_marker_and_lead(after)) return {weight + 2};
    return {weight, !closure && after.size() < longest_lead};
}

auto FpduReader::search(Closure closure) -> std::optional<Shape> {
    for (; rest().size() >= (closure ? lead_size : longest_lead); advance(1)) {
        if (has_lead(rest()) || has_marker_and_lead(rest())) {
            std::optional<Shape> best;
            int best_weight = enough_evidence - 1;
            bool is_pending = false;
            for (const auto& position : possible_positions()) {
                const auto shape = shape_with(position);
                const Evidence evidence = shape ? weigh(*shape, closure) : Evidence{};
                is_pending |= evidence.is_pending;
                if (evidence.is_pending || evidence.weight <= best_weight) continue;
                best = shape;
                best_weight = evidence.weight;
            }
            if (best && (!is_pending || best_weight == proof || is_edge(offset_ + best->size))) return best;
            if (is_pending) break;
        }
        at_boundary_ = false;
    }
    return std::nullopt;
}

// Finds the FPDU at the front, which may not be whole yet.
auto FpduReader::locate(Closure closure) -> std::optional<Shape> {
    if (doubted_ != 0) {
        const HeaderKind kind = markers_ ? classify_header(rest(), known_position()) : HeaderKind::tagged;
        if (kind == HeaderKind::too_short && !closure) return std::nullopt;
        const std::size_t doubted = std::exchange(doubted_, 0);
        if (kind == HeaderKind::wrong || kind == HeaderKind::too_short) {
            // The damage may have been in the last FPDU's length, which then took in those that follow.
            const std::size_t back = effort_ >= doubted ? doubted : 0;
            effort_ -= back;
            consumed_ -= back;
            offset_ -= back;
            at_boundary_ = false;
        }
    }
    return at_boundary_ && markers_ && is_aligned() ? shape_with(known_position()) : search(closure);
}

// Reports the whole FPDUs, and returns the one that is not.
auto FpduReader::drain(Closure closure) -> std::optional<Shape> {
    for (;;) {
        const auto shape = locate(closure);
        if (!shape || shape->size > rest().size()) return shape;
        emit(*shape);
    }
}

void FpduReader::emit(const Shape& shape) {
    std::vector<std::byte> storage;
    const ByteView wire = rest().first(std::min(shape.size, rest().size()));
    Fpdu fpdu{.stamp = edge_from(offset_ + wire.size())->stamp,
              .wire = wire,
              .size = shape.size,
              .plain = unmarked(wire, shape.position, storage),
              .position = shape.position,
              .skipped = offset_ - std::min(offset_, reported_)};
    judge(fpdu);

    if (!markers_) {
        unmarked_run_ = (at_boundary_ ? unmarked_run_ : 0) + shape.size;
        if (shape.position) origin_ = offset_ - *shape.position;
        if (shape.position || unmarked_run_ >= mpa::marker_interval) markers_ = shape.position.has_value();
    }
    const bool is_damaged =
        fpdu.crc == Crc::bad || fpdu.has_bad_marker ||
        (fpdu.crc != Crc::ok && classify_header(wire, shape.position) == HeaderKind::wrong);
    const std::size_t lead =
        mpa::length_offset(shape.position.has_value(), shape.position.value_or(0)) + lead_size;
    doubted_ = is_damaged && wire.size() == shape.size ? shape.size - lead : 0;
    reported_ = offset_ + shape.size;
    expected_ = at_boundary_ = true;
    output_.on_fpdu(fpdu);
    advance(wire.size());
}

// The verdict is that of the provider's own receiver.
void FpduReader::judge(Fpdu& fpdu) {
    const bool is_whole = fpdu.wire.size() == fpdu.size;
    if (!crc_ && is_whole) {
        if (mpa::crc_matches(fpdu.wire)) {
            crc_ = true;
        } else if (is_zero(fpdu.wire.last(mpa::crc_size))) {
            crc_ = false;
        }
    }
    fpdu.crc = crc_ == false ? Crc::off : crc_ && is_whole ? Crc::ok : Crc::unchecked;
    if (!is_whole) return;
    ByteView input = fpdu.wire;
    mpa::Deframer deframer{{.crc = crc_ == true, .markers = fpdu.position.has_value()},
                           fpdu.position.value_or(0)};
    if (const auto verdict = deframer.next(input); !verdict) {
        fpdu.has_bad_marker = verdict.error() == mpa::FramingError::bad_marker;
        if (!fpdu.has_bad_marker) fpdu.crc = Crc::bad;
    }
}

void FpduReader::advance(std::size_t size) {
    consumed_ += size;
    offset_ += size;
}

// An idle connection holds no memory.
void FpduReader::compact() {
    if (consumed_ < rest().size() + 2 * doubted_) return;
    const ByteView kept = ByteView{window_}.subspan(consumed_ - doubted_);
    window_ = std::vector<std::byte>(kept.begin(), kept.end());
    edges_ =
        std::vector<Edge>(window_.empty() ? edges_.cend() : edge_from(offset_ - doubted_), edges_.cend());
    consumed_ = doubted_;
}

}  // namespace weft::decode
