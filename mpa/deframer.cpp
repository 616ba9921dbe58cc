#include "mpa/deframer.hpp"

#include "mpa/crc32c.hpp"

namespace weft::mpa {

Result<std::optional<ByteView>, FramingError> Deframer::next(ByteView& input) {
    // A peer in shared memory can change the input, so the length that cuts the FPDU is kept for its ULPDU.
    std::size_t ulpdu_size = 0;
    const std::optional<ByteView> taken = cutter_.next(
        input, [&](ByteView start) { return size_needed(start, framing_.markers, position_, &ulpdu_size); });
    if (!taken) return std::nullopt;
    ByteView fpdu = *taken;

    // RFC 5044 §6: nothing goes up to DDP before its CRC has been checked.
    if (framing_.crc && !crc_matches(fpdu)) return failure(FramingError::bad_crc);
    if (framing_.markers) {
        const auto plain = without_markers(fpdu);
        if (!plain) return failure(plain.error());
        fpdu = *plain;
    }
    position_ += taken->size();
    return fpdu.subspan(length_size, ulpdu_size);
}

void Deframer::borrow_storage(Spares& spares) {
    if (!cutter_.storage.empty() || spares.empty()) return;
    cutter_.storage = std::move(spares.back());
    spares.pop_back();
}

void Deframer::return_storage(Spares& spares) {
    constexpr std::size_t max_spares = 64;
    if (inside_fpdu() || cutter_.storage.empty()) return;
    auto storage = std::exchange(cutter_.storage, {});
    if (spares.size() < max_spares) spares.push_back(std::move(storage));
}

// `fpdu` may already lie in the storage: bytes only ever move towards its start.
Result<ByteView, FramingError> Deframer::without_markers(ByteView fpdu) {
    if (cutter_.storage.size() < fpdu.size()) cutter_.storage.resize(fpdu.size());
    const std::size_t length_at = length_offset(framing_.markers, position_);
    std::size_t kept = 0;
    for (std::size_t at = 0; at < fpdu.size();) {
        if (distance_to_marker(position_ + at) == 0) {
            // §4.2: the reserved half and the pointer's two low bits are ignored.
            const std::size_t pointer = load_be<std::uint16_t>(fpdu, at + 2) & ~3U;
            if (pointer != (at == 0 ? 0 : at - length_at)) return failure(FramingError::bad_marker);
            at += marker_size;
        }
        const std::size_t size = std::min(fpdu.size() - at, distance_to_marker(position_ + at));
        std::memmove(&cutter_.storage[kept], &fpdu[at], size);
        kept += size;
        at += size;
    }
    return std::span{cutter_.storage}.first(kept);
}

}  // namespace weft::mpa
