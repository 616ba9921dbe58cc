#include "core/network/tcp_header.hpp"

#include <algorithm>

namespace weft {
namespace {

constexpr unsigned fin_bit = 0x01;
constexpr unsigned syn_bit = 0x02;
constexpr unsigned rst_bit = 0x04;
constexpr unsigned psh_bit = 0x08;
constexpr unsigned ack_bit = 0x10;

enum class TcpOption : std::uint8_t {
    end = 0,
    nop = 1,
    mss = 2,
    window_scale = 3,
    sack_permitted = 4,
    sack = 5,
    timestamps = 8,
};

Seq load_seq(ByteView bytes, std::size_t offset) { return {load_be<std::uint32_t>(bytes, offset)}; }

// An option that is unknown, or has the wrong length, is ignored.
void read_option(TcpHeader& header, TcpOption kind, ByteView body) {
    if (kind == TcpOption::timestamps && body.size() == 8) {
        header.timestamps = {load_seq(body, 0), load_seq(body, 4)};
    } else if (kind == TcpOption::mss && body.size() == 2) {
        header.mss = load_be<std::uint16_t>(body, 0);
    } else if (kind == TcpOption::window_scale && body.size() == 1) {
        header.window_shift = load_be<std::uint8_t>(body, 0);
    } else if (kind == TcpOption::sack_permitted && body.empty()) {
        header.sack_permitted = true;
    } else if (kind == TcpOption::sack && body.size() % 8 == 0) {
        header.sack.count = std::min(body.size() / 8, header.sack.blocks.size());
        for (std::size_t i = 0; i < header.sack.count; ++i) {
            header.sack.blocks[i] = {load_seq(body, 8 * i), load_seq(body, 8 * i + 4)};
        }
    }
}

bool read_options(TcpHeader& header, ByteView options) {
    while (!options.empty()) {
        const auto kind = static_cast<TcpOption>(options[0]);
        if (kind == TcpOption::end) break;
        std::size_t length = 1;
        if (kind != TcpOption::nop) {
            length = options.size() < 2 ? 0 : load_be<std::uint8_t>(options, 1);
            if (length < 2 || length > options.size()) return false;
            read_option(header, kind, options.subspan(2, length - 2));
        }
        options = options.subspan(length);
    }
    return true;
}

}  // namespace

std::size_t TcpHeader::read_fixed_part(ByteView bytes) {
    const unsigned flags = load_be<std::uint8_t>(bytes, 13);
    source_port = load_be<std::uint16_t>(bytes, 0);
    destination_port = load_be<std::uint16_t>(bytes, 2);
    seq = load_seq(bytes, 4);
    if ((flags & ack_bit) != 0) ack = load_seq(bytes, 8);
    syn = (flags & syn_bit) != 0;
    fin = (flags & fin_bit) != 0;
    rst = (flags & rst_bit) != 0;
    psh = (flags & psh_bit) != 0;
    window = load_be<std::uint16_t>(bytes, 14);
    return std::to_integer<std::size_t>(bytes[12] >> 4) * 4;
}

std::optional<TcpSegment> TcpSegment::parse(ByteView bytes) {
    if (bytes.size() < min_size) return std::nullopt;
    TcpSegment segment;
    const std::size_t size = segment.read_fixed_part(bytes);
    if (size < min_size || size > bytes.size()) return std::nullopt;
    segment.data = bytes.subspan(size);
    if (!read_options(segment, bytes.subspan(min_size, size - min_size))) return std::nullopt;
    return segment;
}

std::size_t TcpHeader::emit(std::span<std::byte, max_size> out) const {
    std::size_t size = min_size;
    // Padding goes in front, so that each option ends on a word. The result is the offset of its body.
    const auto add_option = [&](TcpOption kind, std::size_t body_size) {
        while ((size + 2 + body_size) % 4 != 0) out[size++] = static_cast<std::byte>(TcpOption::nop);
        out[size] = static_cast<std::byte>(kind);
        out[size + 1] = static_cast<std::byte>(2 + body_size);
        size += 2 + body_size;
        return size - body_size;
    };
    if (mss) store_be(out, add_option(TcpOption::mss, 2), *mss);
    if (window_shift) store_be(out, add_option(TcpOption::window_scale, 1), *window_shift);
    if (sack_permitted) add_option(TcpOption::sack_permitted, 0);
    if (timestamps) {
        const std::size_t body = add_option(TcpOption::timestamps, 8);
        store_be(out, body, timestamps->value.value);
        store_be(out, body + 4, timestamps->echo.value);
    }
    if (sack.count != 0) {
        const std::size_t body = add_option(TcpOption::sack, 8 * sack.count);
        for (std::size_t i = 0; i < sack.count; ++i) {
            store_be(out, body + 8 * i, sack.blocks[i].start.value);
            store_be(out, body + 8 * i + 4, sack.blocks[i].end.value);
        }
    }

    store_be(out, 0, source_port);
    store_be(out, 2, destination_port);
    store_be(out, 4, seq.value);
    store_be(out, 8, ack.value_or(Seq{}).value);
    out[12] = static_cast<std::byte>(size / 4 << 4);
    out[13] = static_cast<std::byte>((fin ? fin_bit : 0) | (syn ? syn_bit : 0) | (rst ? rst_bit : 0) |
                                     (psh ? psh_bit : 0) | (ack ? ack_bit : 0));
    store_be(out, 14, window);
    store_be<std::uint32_t>(out, checksum_offset, 0);  // This clears the urgent pointer too.
    return size;
}

}  // namespace weft
