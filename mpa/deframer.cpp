#include "mpa/deframer.hpp"

#include "mpa/crc32c.hpp"

namespace weft::mpa {

Result<std::optional<ByteView>, FramingError> Deframer::next(ByteView& input) {
    const std::optional<ByteView> taken = take_fpdu(input);
    if (!taken) return std::nullopt;
    ByteView fpdu = *taken;

    // RFC 5044 §6: nothing goes up to DDP before its CRC has been checked.
    if (framing_.crc) {
        const Crc32c::Field expected = Crc32c{}.add(fpdu.first(fpdu.size() - crc_size)).field();
        if (!std::ranges::equal(expected, fpdu.last(crc_size))) return failure(FramingError::bad_crc);
    }
    if (framing_.markers) {
        const auto plain = without_markers(fpdu);
        if (!plain) return failure(plain.error());
        fpdu = *plain;
    }
    position_ += taken->size();
    return fpdu.subspan(length_size, load_be<std::uint16_t>(fpdu, 0));
}

void Deframer::borrow_storage(Spares& spares) {
    if (!storage_.empty() || spares.empty()) return;
    storage_ = std::move(spares.back());
    spares.pop_back();
}

void Deframer::return_storage(Spares& spares) {
    constexpr std::size_t max_spares = 64;
    if (inside_fpdu() || storage_.empty()) return;
    auto storage = std::exchange(storage_, {});
    if (spares.size() < max_spares) spares.push_back(std::move(storage));
}

std::size_t Deframer::leading_marker_size() const {
    return framing_.markers && distance_to_marker(position_) == 0 ? marker_size : 0;
}

// Returns the size of the FPDU that begins with `start`, or until that is known, the bytes needed to tell.
std::size_t Deframer::size_needed(ByteView start) const {
    const std::size_t length_at = leading_marker_size();
    if (start.size() < length_at + length_size) return length_at + length_size;
    const std::size_t ulpdu_size = load_be<std::uint16_t>(start, length_at);
    return framing_.markers ? marked_size(ulpdu_size, position_) : unmarked_size(ulpdu_size);
}

std::optional<ByteView> Deframer::take_fpdu(ByteView& input) {
    if (const std::size_t size = size_needed(input); gathered_ == 0 && size <= input.size()) {
        return std::exchange(input, input.subspan(size)).first(size);
    }
    for (;;) {
        const std::size_t needed = size_needed(std::span{storage_}.first(gathered_));
        if (gathered_ == needed) return std::span{storage_}.first(std::exchange(gathered_, 0));
        if (input.empty()) return std::nullopt;
        const std::size_t size = std::min(input.size(), needed - gathered_);
        if (storage_.size() < needed) storage_.resize(needed);
        copy_bytes(std::span{storage_}.subspan(gathered_), input.first(size));
        gathered_ += size;
        input = input.subspan(size);
    }
}

// `fpdu` may already lie in the storage: bytes only ever move towards its start.
Result<ByteView, FramingError> Deframer::without_markers(ByteView fpdu) {
    if (storage_.size() < fpdu.size()) storage_.resize(fpdu.size());
    const std::size_t length_at = leading_marker_size();
    std::size_t kept = 0;
    for (std::size_t at = 0; at < fpdu.size();) {
        if (distance_to_marker(position_ + at) == 0) {
            // §4.2: the reserved half and the pointer's two low bits are ignored.
            const std::size_t pointer = load_be<std::uint16_t>(fpdu, at + 2) & ~3U;
            if (pointer != (at == 0 ? 0 : at - length_at)) return failure(FramingError::bad_marker);
            at += marker_size;
        }
        const std::size_t size = std::min(fpdu.size() - at, distance_to_marker(position_ + at));
        std::memmove(&storage_[kept], &fpdu[at], size);
        kept += size;
        at += size;
    }
    return std::span{storage_}.first(kept);
}

}  // namespace weft::mpa
