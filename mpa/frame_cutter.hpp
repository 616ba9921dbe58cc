// Cuts a byte stream, which may arrive in any pieces, into whole frames. The deframer and the trace use it.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/bytes.hpp"

namespace weft::mpa {

struct FrameCutter {
    std::vector<std::byte> storage;  // It holds at most one frame.
    std::size_t gathered = 0;

    // Takes bytes off `input` up to the end of the next frame, and returns the frame, or nothing if `input`
    // ran out first. Only a frame that came in pieces is copied. `size_needed` is given the start of a frame,
    // and returns its size or, while that cannot be told, enough to tell it.
    std::optional<ByteView> next(ByteView& input, auto size_needed) {
        if (gathered == 0) {
            const std::size_t size = size_needed(input);
            if (size <= input.size()) return std::exchange(input, input.subspan(size)).first(size);
        }
        for (;;) {
            const std::size_t needed = size_needed(ByteView{storage}.first(gathered));
            if (gathered == needed) return take_gathered();
            if (input.empty()) return std::nullopt;
            const std::size_t size = std::min(input.size(), needed - gathered);
            if (storage.size() < needed) storage.resize(needed);
            copy_bytes(std::span{storage}.subspan(gathered), input.first(size));
            gathered += size;
            input = input.subspan(size);
        }
    }

    ByteView take_gathered() { return std::span{storage}.first(std::exchange(gathered, 0)); }
};

}  // namespace weft::mpa
