#include "ddp_rdmap/messages.hpp"

#include <fmt/core.h>

namespace weft::rdmap {
namespace {

constexpr std::uint32_t atomic_code_mask = 0xf;
constexpr std::uint32_t fetch_add_code = 0;
constexpr std::uint32_t compare_swap_code = 2;

constexpr std::size_t terminate_control_size = 4;
constexpr std::size_t segment_length_size = 2;
constexpr unsigned length_valid_flag = 0x8000;
constexpr unsigned ddp_header_flag = 0x4000;
constexpr unsigned rdmap_header_flag = 0x2000;

// No code names a header of the wrong size, so it gets the general one.
constexpr Fault wrong_size = Fault::stream_catastrophic;

}  // namespace

Result<ReadRequest, Fault> ReadRequest::parse(ByteView body) {
    if (body.size() != size) return failure(wrong_size);
    return ReadRequest{.sink_stag = STag{load_be<std::uint32_t>(body, 0)},
                       .sink_offset = Iova{load_be<std::uint64_t>(body, 4)},
                       .length = load_be<std::uint32_t>(body, 12),
                       .source_stag = STag{load_be<std::uint32_t>(body, 16)},
                       .source_offset = Iova{load_be<std::uint64_t>(body, 20)}};
}

std::array<std::byte, ReadRequest::size> ReadRequest::emit() const {
    std::array<std::byte, size> out{};
    store_be(out, 0, number(sink_stag));
    store_be(out, 4, number(sink_offset));
    store_be(out, 12, length);
    store_be(out, 16, number(source_stag));
    store_be(out, 20, number(source_offset));
    return out;
}

Result<AtomicRequest, Fault> AtomicRequest::parse(ByteView body) {
    if (body.size() != size) return failure(wrong_size);
    const std::uint32_t code = load_be<std::uint32_t>(body, 0) & atomic_code_mask;
    // RFC 7306 §5.2.1, rule 4
    if (code != fetch_add_code && code != compare_swap_code) return failure(Fault::unexpected_opcode);
    return AtomicRequest{.identifier = load_be<std::uint32_t>(body, 4),
                         .stag = STag{load_be<std::uint32_t>(body, 8)},
                         .offset = Iova{load_be<std::uint64_t>(body, 12)},
                         .operation = {.is_swap = code == compare_swap_code,
                                       .operand = load_be<std::uint64_t>(body, 20),
                                       .mask = load_be<std::uint64_t>(body, 28),
                                       .compare = load_be<std::uint64_t>(body, 36),
                                       .compare_mask = load_be<std::uint64_t>(body, 44)}};
}

std::array<std::byte, AtomicRequest::size> AtomicRequest::emit() const {
    std::array<std::byte, size> out{};
    store_be(out, 0, operation.is_swap ? compare_swap_code : fetch_add_code);
    store_be(out, 4, identifier);
    store_be(out, 8, number(stag));
    store_be(out, 12, number(offset));
    store_be(out, 20, operation.operand);
    store_be(out, 28, operation.mask);
    store_be(out, 36, operation.compare);
    store_be(out, 44, operation.compare_mask);
    return out;
}

Result<AtomicResponse, Fault> AtomicResponse::parse(ByteView body) {
    if (body.size() != size) return failure(wrong_size);
    return AtomicResponse{load_be<std::uint32_t>(body, 0), load_be<std::uint64_t>(body, 4)};
}

std::array<std::byte, AtomicResponse::size> AtomicResponse::emit() const {
    std::array<std::byte, size> out{};
    store_be(out, 0, identifier);
    store_be(out, 4, original);
    return out;
}

Result<ImmediateData, Fault> ImmediateData::parse(ByteView body) {
    if (body.size() != size) return failure(wrong_size);  // RFC 7306 §6.3
    return ImmediateData{load_be<std::uint32_t>(body, 0)};
}

std::array<std::byte, ImmediateData::size> ImmediateData::emit() const {
    std::array<std::byte, size> out{};
    store_be(out, 0, value);
    return out;
}

Terminate Terminate::parse(ByteView body) {
    if (body.size() < terminate_control_size) return {};
    Terminate terminate{.fault = Fault{load_be<std::uint16_t>(body, 0)}};
    const unsigned flags = load_be<std::uint16_t>(body, 2);
    body = body.subspan(terminate_control_size);

    // RFC 5040 §4.8: the length field is there whenever the DDP header is, even if it is not valid.
    if ((flags & (length_valid_flag | ddp_header_flag)) != 0) {
        if (body.size() < segment_length_size) return terminate;
        if ((flags & length_valid_flag) != 0) terminate.segment_length = load_be<std::uint16_t>(body, 0);
        body = body.subspan(segment_length_size);
    }
    if ((flags & ddp_header_flag) != 0) {
        const auto header = Header::parse(body);
        if (!header) return terminate;
        terminate.header = *header;
        body = body.subspan(header->size());
    }
    if ((flags & rdmap_header_flag) != 0 && body.size() >= ReadRequest::size) {
        terminate.read_request = *ReadRequest::parse(body.first(ReadRequest::size));
    }
    return terminate;
}

// siw lays out its bit fields from the low end: layer and type are swapped, and so are M, D and R.
Terminate Terminate::parse_any_dialect(ByteView body) {
    constexpr unsigned mirrored_m_and_d = 0x0300;
    constexpr unsigned mirrored_r = 0x0400;
    if (body.size() < terminate_control_size) return {};
    const unsigned flags = load_be<std::uint16_t>(body, 2);
    if ((flags & ~mirrored_r) != mirrored_m_and_d) return parse(body);

    std::vector<std::byte> mended{body.begin(), body.end()};
    store_be(mended, 0, static_cast<std::uint16_t>(mirrored(Fault{load_be<std::uint16_t>(body, 0)})));
    // siw's segment length leaves out the header, so it is ignored.
    store_be(
        mended, 2,
        static_cast<std::uint16_t>(ddp_header_flag | ((flags & mirrored_r) != 0 ? rdmap_header_flag : 0)));
    return parse(mended);
}

std::vector<std::byte> Terminate::emit() const {
    std::vector<std::byte> out(max_size);
    store_be(out, 0, static_cast<std::uint16_t>(fault));
    store_be(
        out, 2,
        static_cast<std::uint16_t>((segment_length ? length_valid_flag : 0) | (header ? ddp_header_flag : 0) |
                                   (read_request ? rdmap_header_flag : 0)));
    std::size_t size = terminate_control_size;
    if (segment_length || header) {
        store_be(out, size, segment_length.value_or(0));
        size += segment_length_size;
    }
    if (header) size += header->emit(std::span{out}.subspan(size).first<Header::untagged_size>()).size();
    if (read_request) {
        copy_bytes(std::span{out}.subspan(size), read_request->emit());
        size += ReadRequest::size;
    }
    out.resize(size);
    return out;
}

std::string Terminate::describe() const {
    std::string text = rdmap::describe(fault);
    if (read_request) {
        text += fmt::format(", in a Read Request for {} bytes of STag {:#x} at {:#x}", read_request->length,
                            number(read_request->source_stag), number(read_request->source_offset));
    } else if (header) {
        text += ", in a " + header->describe();
        if (segment_length && *segment_length >= header->size()) {
            text += fmt::format(", of {} bytes", *segment_length - header->size());
        }
    }
    return text;
}

}  // namespace weft::rdmap
