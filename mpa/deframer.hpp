// The receiving half of MPA, which takes a byte stream that is cut anywhere and gives checked ULPDUs.
#pragma once

#include <optional>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/result.hpp"
#include "mpa/fpdu.hpp"
#include "mpa/frame_cutter.hpp"

namespace weft::mpa {

enum class FramingError : std::uint8_t { bad_crc, bad_marker };

class Deframer {
public:
    // `position` is the offset in the stream at which the deframer begins.
    explicit Deframer(Framing framing, std::uint64_t position = 0) : framing_(framing), position_(position) {}

    // Takes bytes off `input` up to the end of the next FPDU, and returns its ULPDU, which is good until the
    // next call. Returns nothing if `input` ran out first. An FPDU that lies whole in `input` is not copied.
    // After an error the stream is lost (RFC 5044 §8): do not call again.
    Result<std::optional<ByteView>, FramingError> next(ByteView& input);

    [[nodiscard]] bool inside_fpdu() const { return cutter_.gathered != 0; }

    // Connections share the storage for FPDUs that arrive in pieces, so that an idle one holds none.
    using Spares = std::vector<std::vector<std::byte>>;
    void borrow_storage(Spares& spares);
    // This invalidates the last ULPDU that `next` returned.
    void return_storage(Spares& spares);

private:
    Result<ByteView, FramingError> without_markers(ByteView fpdu);

    Framing framing_;
    std::uint64_t position_ = 0;  // The FPDU that is being read begins here in the stream.
    FrameCutter cutter_;
};

}  // namespace weft::mpa
