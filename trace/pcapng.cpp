#include "trace/pcapng.hpp"

#include <fmt/core.h>

namespace weft::trace {
namespace {

enum class BlockType : std::uint32_t { interface = 1, enhanced_packet = 6, section = 0x0a0d'0d0a };
enum class OptionCode : std::uint16_t {
    end = 0,
    comment = 1,
    name = 2,
    application = 4,
    time_resolution = 9
};

class Block {
public:
    Block(Blocks& blocks, BlockType type) : blocks_(blocks), start_(blocks.size()) {
        put(type);
        put<std::uint32_t>(0);
    }

    template <typename T>
    void put(T value) {
        append(std::as_bytes(std::span{&value, 1}));
    }
    void append(ByteView bytes) {
        const std::size_t size = blocks_.size();
        blocks_.resize(size + bytes.size());
        copy_bytes(std::span{blocks_}.subspan(size), bytes);
    }

    void option(OptionCode code, std::string_view value) {
        pad();
        put(code);
        put(static_cast<std::uint16_t>(value.size()));
        append(std::as_bytes(std::span{value}));
        has_options_ = true;
    }

    // The length stands at both ends.
    void finish() {
        if (has_options_) option(OptionCode::end, {});
        pad();
        const auto length = static_cast<std::uint32_t>(blocks_.size() - start_ + sizeof(std::uint32_t));
        put(length);
        std::memcpy(&blocks_[start_ + sizeof(BlockType)], &length, sizeof length);
    }

private:
    void pad() { blocks_.resize(blocks_.size() + -blocks_.size() % 4); }

    Blocks& blocks_;
    std::size_t start_;
    bool has_options_ = false;
};

}  // namespace

void append_preamble(Blocks& blocks) {
    Block section{blocks, BlockType::section};
    section.put<std::uint32_t>(0x1a2b'3c4d);  // This shows the byte order.
    section.put<std::uint16_t>(1);            // Version 1.0
    section.put<std::uint16_t>(0);
    section.put<std::int64_t>(-1);  // The section's length is not known.
    section.option(OptionCode::comment,
                   "The Ethernet, IP, TCP and UDP headers are made up, apart from IP addresses and ports.");
    section.option(OptionCode::application, "weft " WEFT_VERSION);
    section.finish();

    Block interface{blocks, BlockType::interface};
    interface.put<std::uint16_t>(1);  // Ethernet
    interface.put<std::uint16_t>(0);
    interface.put<std::uint32_t>(262'144);  // libpcap cuts at this, and events are always kept whole.
    interface.option(OptionCode::name, "weft0");
    interface.option(OptionCode::time_resolution, "\x09");  // Nanoseconds
    interface.finish();
}

void append_packet(Blocks& blocks, Time time, const Packet& packet, std::uint64_t snap_length) {
    const auto stamp = static_cast<std::uint64_t>(std::chrono::nanoseconds{time.time_since_epoch()}.count());
    const ByteView headers = packet.headers();
    const std::size_t size = headers.size() + packet.payload().size();
    const std::size_t kept = std::clamp<std::uint64_t>(snap_length, headers.size(), size);

    Block block{blocks, BlockType::enhanced_packet};
    block.put<std::uint32_t>(0);  // The interface.
    block.put(static_cast<std::uint32_t>(stamp >> 32));
    block.put(static_cast<std::uint32_t>(stamp));
    block.put(static_cast<std::uint32_t>(kept));
    block.put(static_cast<std::uint32_t>(size));
    block.append(headers);
    block.append(packet.payload().first(kept - headers.size()));
    if (const FrameNumber cause = Mark::parse(headers).value_or(Mark{}).cause; cause != 0) {
        std::array<char, 48> text{};
        const auto written = fmt::format_to_n(text.data(), text.size(), "Caused by frame {}", cause);
        block.option(OptionCode::comment, {text.data(), written.size});
    }
    block.finish();
}

std::size_t whole_blocks_within(ByteView blocks, std::size_t size) {
    std::size_t whole = 0;
    while (whole < blocks.size()) {
        std::uint32_t length = 0;
        std::memcpy(&length, &blocks[whole + sizeof(BlockType)], sizeof length);
        if (whole + length > size) break;
        whole += length;
    }
    return whole;
}

}  // namespace weft::trace
