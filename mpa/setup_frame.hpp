// The MPA Request and Reply frames (RFC 5044 §7.1.1, RFC 6581 §6 and §9).
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/result.hpp"
#include "core/settings/settings.hpp"

namespace weft::mpa {

// RFC 6581 §9: the first four bytes of the private data, when the S flag is set.
struct Enhanced {
    static constexpr std::size_t size = 4;
    static constexpr std::uint16_t not_negotiated = 0x3fff;  // §9.1: the applications settle it themselves.

    std::uint16_t ird = 0;
    std::uint16_t ord = 0;
    bool peer_to_peer = false;
    RtrSet rtr;

    bool operator==(const Enhanced&) const = default;
};

enum class SetupError : std::uint8_t {
    bad_key,
    wrong_role,
    private_data_too_long,
    enhanced_data_missing,
    unsupported_revision,
};

std::string_view describe(SetupError error);

struct SetupFrame {
    enum class Kind : std::uint8_t { request, reply };
    static constexpr std::size_t header_size = 20;
    static constexpr std::size_t max_private_data = 512;

    Kind kind = Kind::request;
    bool markers = false;  // The frame's sender wants to receive markers.
    bool crc = false;
    bool rejected = false;
    std::uint8_t revision = 1;
    std::optional<Enhanced> enhanced;
    std::vector<std::byte> private_data;  // This holds only the application's part.

    [[nodiscard]] std::vector<std::byte> emit() const;
    bool operator==(const SetupFrame&) const = default;
};

// Gathers one frame from a stream that is cut anywhere.
class SetupReader {
public:
    explicit SetupReader(SetupFrame::Kind expected) : expected_(expected) {}

    // Takes bytes off `input`, and none beyond the frame. Returns nothing until the frame is whole.
    Result<std::optional<SetupFrame>, SetupError> feed(ByteView& input);

private:
    bool gather(ByteView& input, std::size_t size);
    [[nodiscard]] Result<void, SetupError> check_key() const;

    SetupFrame::Kind expected_;
    std::vector<std::byte> bytes_;
};

}  // namespace weft::mpa
