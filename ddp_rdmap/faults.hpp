// Every error that a Terminate can name, as its layer, type and code.
#pragma once

#include <cstdint>
#include <string>

namespace weft::rdmap {

// The first 16 bits of a Terminate (RFC 5040 §4.8): 4 of layer, 4 of error type and 8 of error code.
// A peer may send any value.
enum class Fault : std::uint16_t {
    // RDMAP: RFC 5040 §4.8
    local_catastrophic = 0x0000,
    protection_invalid_stag = 0x0100,
    protection_bounds = 0x0101,
    protection_access_rights = 0x0102,
    protection_stag_not_associated = 0x0103,
    protection_offset_wraps = 0x0104,
    protection_cannot_invalidate = 0x0109,
    protection_unspecified = 0x01ff,
    invalid_rdmap_version = 0x0205,
    unexpected_opcode = 0x0206,
    stream_catastrophic = 0x0207,
    global_catastrophic = 0x0208,
    operation_cannot_invalidate = 0x0209,
    operation_unspecified = 0x02ff,
    // DDP: RFC 5041 §7.2
    ddp_catastrophic = 0x1000,
    tagged_invalid_stag = 0x1100,
    tagged_bounds = 0x1101,
    tagged_stag_not_associated = 0x1102,
    tagged_offset_wraps = 0x1103,
    tagged_invalid_version = 0x1104,
    invalid_queue = 0x1201,
    no_buffer = 0x1202,
    invalid_msn = 0x1203,
    invalid_offset = 0x1204,
    message_too_long = 0x1205,
    untagged_invalid_version = 0x1206,
    // MPA: RFC 5044 §8 and RFC 6581 §8
    connection_lost = 0x2001,
    bad_crc = 0x2002,
    bad_marker = 0x2003,
    invalid_setup_frame = 0x2004,
    mpa_catastrophic = 0x2005,
    insufficient_ird = 0x2006,
    no_matching_rtr = 0x2007,
};

constexpr unsigned layer_of(Fault fault) { return static_cast<unsigned>(fault) >> 12; }
constexpr unsigned type_of(Fault fault) { return static_cast<unsigned>(fault) >> 8 & 0xf; }
constexpr unsigned code_of(Fault fault) { return static_cast<unsigned>(fault) & 0xff; }

// Swaps the layer and the type, as Linux siw does in its Terminates.
constexpr Fault mirrored(Fault fault) {
    return static_cast<Fault>(type_of(fault) << 12 | layer_of(fault) << 8 | code_of(fault));
}

// An access fault says that memory was not granted, as opposed to a broken rule of the protocol.
constexpr bool is_access_fault(Fault fault) {
    return layer_of(fault) <= 1 && type_of(fault) == 1 && fault != Fault::tagged_invalid_version;
}

// For example "DDP tagged buffer error: invalid STag (1/1/0x00, RFC 5041 §7.2)".
std::string describe(Fault fault);

}  // namespace weft::rdmap
