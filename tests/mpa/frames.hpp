// Bytes in and out of MPA, for unit tests.
#pragma once

#include <string_view>

#include "mpa/deframer.hpp"
#include "mpa/framer.hpp"
#include "tests/core/node.hpp"

namespace weft::test {

// Spaces are for the reader.
inline Bytes hex(std::string_view text) {
    std::string digits{text};
    std::erase(digits, ' ');
    Bytes bytes;
    for (std::size_t i = 0; i < digits.size(); i += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(i, 2), nullptr, 16)));
    }
    return bytes;
}

inline Bytes join(ByteView first, ByteView second) {
    Bytes joined = to_bytes(first);
    joined.insert(joined.end(), second.begin(), second.end());
    return joined;
}

inline Bytes flatten(const FrameBatch& batch) {
    Bytes bytes;
    for (const ByteView piece : batch.pieces()) bytes.insert(bytes.end(), piece.begin(), piece.end());
    return bytes;
}

inline Bytes frame(mpa::Framer& framer, ByteView ulpdu) {
    static FrameBatch batch;
    batch.clear();
    framer.write(batch, ulpdu);
    return flatten(batch);
}

inline Result<std::vector<Bytes>, mpa::FramingError> deframe(mpa::Deframer& deframer, ByteView stream) {
    std::vector<Bytes> ulpdus;
    while (!stream.empty()) {
        const auto ulpdu = deframer.next(stream);
        if (!ulpdu) return failure(ulpdu.error());
        if (*ulpdu) ulpdus.push_back(to_bytes(**ulpdu));
    }
    return ulpdus;
}

}  // namespace weft::test
