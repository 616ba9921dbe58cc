#include "provider/trace/mpa_frames.hpp"

#include "mpa/fpdu.hpp"
#include "mpa/setup_frame.hpp"

namespace weft::provider::tracing {
namespace {

// RFC 5044 §7.1.1
constexpr std::string_view start_of_both_keys = "MPA ID Re";
constexpr std::size_t flags_offset = 16;
constexpr std::uint8_t markers_flag = 0x80;
constexpr std::size_t private_length_offset = 18;

}  // namespace

bool MpaFrame::asks_for_markers() const {
    return kind == Kind::setup && (load_be<std::uint8_t>(bytes, flags_offset) & markers_flag) != 0;
}

std::size_t MpaFrame::offset_of(std::size_t index) const {
    return has_markers ? mpa::marked_offset(index, position) : index;
}

std::size_t MpaFrame::ulpdu_size() const { return load_be<std::uint16_t>(bytes, offset_of(0)); }

ByteView MpaFrame::read_ulpdu(MutableBytes out) const {
    const std::size_t wanted = std::min(out.size(), ulpdu_size());
    std::size_t size = 0;
    for (; size < wanted && offset_of(mpa::length_size + size) < bytes.size(); ++size)
        out[size] = bytes[offset_of(mpa::length_size + size)];
    return out.first(size);
}

std::optional<rdmap::Header> MpaFrame::header() const {
    if (kind != Kind::fpdu) return std::nullopt;
    std::array<std::byte, rdmap::Header::untagged_size> start{};
    const auto parsed = rdmap::Header::parse(read_ulpdu(start));
    return parsed ? std::optional{*parsed} : std::nullopt;
}

// This also notices when the stream is not MPA at all.
std::size_t MpaFrames::size_needed(ByteView start) {
    if (next_ == MpaFrame::Kind::fpdu) return mpa::size_needed(start, markers_, position_);
    const std::string_view text{reinterpret_cast<const char*>(start.data()), start.size()};
    if (!start_of_both_keys.starts_with(text.substr(0, start_of_both_keys.size())))
        next_ = MpaFrame::Kind::foreign;
    if (next_ == MpaFrame::Kind::foreign) return start.size();
    constexpr std::size_t header_size = mpa::SetupFrame::header_size;
    return header_size +
           (start.size() < header_size ? 0 : load_be<std::uint16_t>(start, private_length_offset));
}

std::optional<MpaFrame> MpaFrames::next(ByteView& input) {
    if (input.empty()) return std::nullopt;
    const auto bytes = cutter_.next(input, [&](ByteView start) { return size_needed(start); });
    return bytes ? std::optional{finish(*bytes)} : std::nullopt;
}

MpaFrame MpaFrames::finish(ByteView bytes) {
    const MpaFrame frame{next_, bytes, markers_, position_};
    if (next_ == MpaFrame::Kind::fpdu) position_ += bytes.size();
    if (next_ == MpaFrame::Kind::setup) next_ = MpaFrame::Kind::fpdu;
    return frame;
}

}  // namespace weft::provider::tracing
