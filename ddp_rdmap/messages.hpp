// The RDMAP headers that follow an untagged DDP header (RFC 5040 §4.4 and §4.8, RFC 7306 §5.2 and §6.2).
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/memory/atomics.hpp"
#include "ddp_rdmap/segment.hpp"

namespace weft::rdmap {

// Our own empty messages name this STag. It means nothing, but Chelsio has refused STag 0 there.
inline constexpr STag placeholder_stag{1};

struct ReadRequest {
    static constexpr std::size_t size = 28;

    STag sink_stag{};
    Iova sink_offset{};
    std::uint32_t length = 0;
    STag source_stag{};
    Iova source_offset{};

    static Result<ReadRequest, Fault> parse(ByteView body);
    [[nodiscard]] std::array<std::byte, size> emit() const;
    bool operator==(const ReadRequest&) const = default;
};

struct AtomicRequest {
    static constexpr std::size_t size = 52;

    std::uint32_t identifier = 0;
    STag stag{};
    Iova offset{};
    AtomicOperation operation;

    static Result<AtomicRequest, Fault> parse(ByteView body);
    [[nodiscard]] std::array<std::byte, size> emit() const;
    bool operator==(const AtomicRequest&) const = default;
};

struct AtomicResponse {
    static constexpr std::size_t size = 12;

    std::uint32_t identifier = 0;
    std::uint64_t original = 0;

    static Result<AtomicResponse, Fault> parse(ByteView body);
    [[nodiscard]] std::array<std::byte, size> emit() const;
};

// Verbs has four bytes of immediate data. They come first, in network order, and four zeros follow.
struct ImmediateData {
    static constexpr std::size_t size = 8;

    std::uint32_t value = 0;

    static Result<ImmediateData, Fault> parse(ByteView body);
    [[nodiscard]] std::array<std::byte, size> emit() const;
};

struct Terminate {
    static constexpr std::size_t max_size = 4 + 2 + Header::untagged_size + ReadRequest::size;

    Fault fault = Fault::local_catastrophic;
    std::optional<std::uint16_t> segment_length;  // It is present if the M flag is set.
    std::optional<Header> header;                 // It is present if the D flag is set.
    std::optional<ReadRequest> read_request;      // It is present if the R flag is set.

    // Keeps what it can of a Terminate that is cut short: there is nobody left to complain to.
    static Terminate parse(ByteView body);
    // This also reads Linux siw's Terminates, which it recognises by their mirrored flags.
    static Terminate parse_any_dialect(ByteView body);
    [[nodiscard]] std::vector<std::byte> emit() const;
    // Describes the fault, and the message that caused it.
    [[nodiscard]] std::string describe() const;
    bool operator==(const Terminate&) const = default;
};

}  // namespace weft::rdmap
