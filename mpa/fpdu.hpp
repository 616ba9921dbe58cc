// The shape of an FPDU (RFC 5044 §4):
//
//     | ULPDU length: 2 | ULPDU | pad: 0-3 | CRC: 4 |
//
// With markers on, a 4-byte marker stands at every 512th byte of the stream, wherever that falls.
#pragma once

#include <algorithm>

#include "core/base/bytes.hpp"

namespace weft::mpa {

inline constexpr std::size_t length_size = 2;
inline constexpr std::size_t crc_size = 4;
inline constexpr std::size_t marker_size = 4;
inline constexpr std::size_t marker_interval = 512;
inline constexpr std::size_t min_mulpdu = 128;     // §4.5
inline constexpr std::size_t max_mulpdu = 64'768;  // §3: so that a marker's 16 bits can span any FPDU.

// How one direction of a connection is framed.
struct Framing {
    bool crc = true;
    bool markers = false;

    bool operator==(const Framing&) const = default;
};

constexpr std::size_t pad_size(std::size_t ulpdu_size) { return (4 - (length_size + ulpdu_size) % 4) % 4; }

constexpr std::size_t unmarked_size(std::size_t ulpdu_size) {
    return length_size + ulpdu_size + pad_size(ulpdu_size) + crc_size;
}

// The bytes from `position` in the stream up to the next marker. 0 if one starts there.
constexpr std::size_t distance_to_marker(std::uint64_t position) {
    return (marker_interval - position % marker_interval) % marker_interval;
}

// Where byte `index` of an FPDU lies once the markers are in, if the FPDU begins at `position`.
constexpr std::size_t marked_offset(std::size_t index, std::uint64_t position) {
    const std::size_t before_marker = distance_to_marker(position);
    if (index < before_marker) return index;
    return index + marker_size * (1 + (index - before_marker) / (marker_interval - marker_size));
}

// Returns an FPDU's size with its markers. A marker between two FPDUs belongs to the second (§4.3).
constexpr std::size_t marked_size(std::size_t ulpdu_size, std::uint64_t position) {
    return marked_offset(unmarked_size(ulpdu_size) - 1, position) + 1;
}

// Returns where the length field lies in an FPDU that begins at `position`: a marker may come first.
constexpr std::size_t length_offset(bool markers, std::uint64_t position) {
    return markers && distance_to_marker(position) == 0 ? marker_size : 0;
}

// Returns the size of the FPDU that begins with `start`, or while that cannot be told, enough to tell it.
inline std::size_t size_needed(ByteView start, bool markers, std::uint64_t position,
                               std::size_t* length_field = nullptr) {
    const std::size_t length_at = length_offset(markers, position);
    if (start.size() < length_at + length_size) return length_at + length_size;
    const std::size_t ulpdu_size = load_be<std::uint16_t>(start, length_at);
    forbid_rereading();
    if (length_field != nullptr) *length_field = ulpdu_size;
    return markers ? marked_size(ulpdu_size, position) : unmarked_size(ulpdu_size);
}

// §4.5: the largest ULPDU whose FPDU fits `emss` bytes, wherever the markers fall.
constexpr std::size_t mulpdu(std::size_t emss, bool markers) {
    const std::size_t marker_bytes =
        markers ? marker_size * ((emss + marker_interval - 1) / marker_interval) : 0;
    const std::size_t overhead = length_size + crc_size + marker_bytes + emss % 4;
    return std::clamp(emss - std::min(emss, overhead), min_mulpdu, max_mulpdu);
}

}  // namespace weft::mpa
