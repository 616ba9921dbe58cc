#include "mpa/setup_frame.hpp"

#include <algorithm>

namespace weft::mpa {
namespace {

constexpr std::size_t key_size = 16;
constexpr std::size_t flags_at = 16;
constexpr std::size_t revision_at = 17;
constexpr std::size_t length_at = 18;

constexpr unsigned markers_flag = 0x80;
constexpr unsigned crc_flag = 0x40;
constexpr unsigned rejected_flag = 0x20;
constexpr unsigned enhanced_flag = 0x10;

// Above IRD stand the control flags A and B; above ORD, C and D.
constexpr unsigned peer_to_peer_flag = 0x8000;
constexpr unsigned send_flag = 0x4000;
constexpr unsigned write_flag = 0x8000;
constexpr unsigned read_flag = 0x4000;
constexpr unsigned depth_mask = 0x3fff;

constexpr unsigned flag_if(bool set, unsigned flag) { return set ? flag : 0; }

ByteView key_of(SetupFrame::Kind kind) {
    const std::string_view key = kind == SetupFrame::Kind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
    return std::as_bytes(std::span{key});
}

Enhanced parse_enhanced(ByteView bytes) {
    const unsigned first = load_be<std::uint16_t>(bytes, 0);
    const unsigned second = load_be<std::uint16_t>(bytes, 2);
    Enhanced enhanced{.ird = static_cast<std::uint16_t>(first & depth_mask),
                      .ord = static_cast<std::uint16_t>(second & depth_mask),
                      .peer_to_peer = (first & peer_to_peer_flag) != 0};
    // RFC 6581 §9.2: without A, the other three flags are ignored.
    if (enhanced.peer_to_peer) {
        enhanced.rtr = {.send = (first & send_flag) != 0,
                        .write = (second & write_flag) != 0,
                        .read = (second & read_flag) != 0};
    }
    return enhanced;
}

void emit_enhanced(const Enhanced& enhanced, MutableBytes out) {
    store_be(out, 0,
             static_cast<std::uint16_t>((enhanced.ird & depth_mask) |
                                        flag_if(enhanced.peer_to_peer, peer_to_peer_flag) |
                                        flag_if(enhanced.rtr.send, send_flag)));
    store_be(
        out, 2,
        static_cast<std::uint16_t>((enhanced.ord & depth_mask) | flag_if(enhanced.rtr.write, write_flag) |
                                   flag_if(enhanced.rtr.read, read_flag)));
}

}  // namespace

std::string_view describe(SetupError error) {
    switch (error) {
        case SetupError::bad_key: return "its first bytes are not an MPA key (RFC 5044 §7.1.2, rule 5)";
        case SetupError::wrong_role: return "it took the same MPA role as we did (RFC 5044 §7.1.2, rule 8)";
        case SetupError::private_data_too_long: return "its private data exceeds 512 bytes (RFC 5044 §7.1.1)";
        case SetupError::enhanced_data_missing: return "it set the S flag with no IRD and ORD (RFC 6581 §6)";
        case SetupError::unsupported_revision: return "its MPA revision is not one that mpa.revision allows";
    }
    return "unknown error";
}

std::vector<std::byte> SetupFrame::emit() const {
    const std::size_t private_size = private_data.size() + (enhanced ? Enhanced::size : 0);
    std::vector<std::byte> bytes(header_size + private_size);
    const MutableBytes out{bytes};
    copy_bytes(out, key_of(kind));
    store_be(out, flags_at,
             static_cast<std::uint8_t>(flag_if(markers, markers_flag) | flag_if(crc, crc_flag) |
                                       flag_if(rejected, rejected_flag) |
                                       flag_if(enhanced.has_value(), enhanced_flag)));
    store_be(out, revision_at, revision);
    store_be(out, length_at, static_cast<std::uint16_t>(private_size));
    if (enhanced) emit_enhanced(*enhanced, out.subspan(header_size));
    copy_bytes(out.last(private_data.size()), private_data);
    return bytes;
}

bool SetupReader::gather(ByteView& input, std::size_t size) {
    const ByteView part = input.first(std::min(input.size(), size - std::min(size, bytes_.size())));
    bytes_.insert(bytes_.end(), part.begin(), part.end());
    input = input.subspan(part.size());
    return bytes_.size() >= size;
}

// Judges even a part of the key, so that a peer that speaks something else is turned away at once.
Result<void, SetupError> SetupReader::check_key() const {
    const ByteView seen = std::span{bytes_}.first(std::min(bytes_.size(), key_size));
    const auto begins = [&](SetupFrame::Kind kind) {
        return std::ranges::equal(seen, key_of(kind).first(seen.size()));
    };
    if (begins(expected_)) return {};
    if (!begins(SetupFrame::Kind::request) && !begins(SetupFrame::Kind::reply))
        return failure(SetupError::bad_key);
    // Only the whole of the other role's key tells which rule was broken.
    if (seen.size() < key_size) return {};
    return failure(SetupError::wrong_role);
}

Result<std::optional<SetupFrame>, SetupError> SetupReader::feed(ByteView& input) {
    const bool has_header = gather(input, SetupFrame::header_size);
    WEFT_TRY(check_key());
    if (!has_header) return std::nullopt;
    const std::size_t private_size = load_be<std::uint16_t>(bytes_, length_at);
    if (private_size > SetupFrame::max_private_data) return failure(SetupError::private_data_too_long);
    if (!gather(input, SetupFrame::header_size + private_size)) return std::nullopt;

    const unsigned flags = load_be<std::uint8_t>(bytes_, flags_at);
    SetupFrame frame{.kind = expected_,
                     .markers = (flags & markers_flag) != 0,
                     .crc = (flags & crc_flag) != 0,
                     // RFC 5044 §7.1.1: in a request, R is not checked.
                     .rejected = expected_ == SetupFrame::Kind::reply && (flags & rejected_flag) != 0,
                     .revision = load_be<std::uint8_t>(bytes_, revision_at)};
    ByteView private_data = std::span{bytes_}.subspan(SetupFrame::header_size);
    // In revision 1, S is one of the reserved bits, which are not checked either.
    if (frame.revision >= 2 && (flags & enhanced_flag) != 0) {
        if (private_size >= Enhanced::size) {
            frame.enhanced = parse_enhanced(private_data);
            private_data = private_data.subspan(Enhanced::size);
        } else if (!frame.rejected) {
            return failure(SetupError::enhanced_data_missing);
        }
    }
    frame.private_data.assign(private_data.begin(), private_data.end());
    return frame;
}

}  // namespace weft::mpa
