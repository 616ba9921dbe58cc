#include "ddp_rdmap/faults.hpp"

#include <fmt/core.h>

#include <string_view>

namespace weft::rdmap {
namespace {

std::string_view name_of(Fault fault) {
    switch (fault) {
        case Fault::local_catastrophic:
        case Fault::ddp_catastrophic:
        case Fault::mpa_catastrophic: return "local catastrophic error";
        case Fault::protection_invalid_stag:
        case Fault::tagged_invalid_stag: return "invalid STag";
        case Fault::protection_bounds:
        case Fault::tagged_bounds: return "base or bounds violation";
        case Fault::protection_access_rights: return "access rights violation";
        case Fault::protection_stag_not_associated:
        case Fault::tagged_stag_not_associated: return "STag not associated with this stream";
        case Fault::protection_offset_wraps:
        case Fault::tagged_offset_wraps: return "tagged offset wraps";
        case Fault::protection_cannot_invalidate:
        case Fault::operation_cannot_invalidate: return "STag cannot be invalidated";
        case Fault::protection_unspecified:
        case Fault::operation_unspecified: return "unspecified";
        case Fault::invalid_rdmap_version: return "invalid RDMAP version";
        case Fault::unexpected_opcode: return "unexpected opcode";
        case Fault::stream_catastrophic: return "catastrophic error in this stream";
        case Fault::global_catastrophic: return "global catastrophic error";
        case Fault::tagged_invalid_version:
        case Fault::untagged_invalid_version: return "invalid DDP version";
        case Fault::invalid_queue: return "invalid queue number";
        case Fault::no_buffer: return "no buffer available";
        case Fault::invalid_msn: return "MSN out of range";
        case Fault::invalid_offset: return "invalid message offset";
        case Fault::message_too_long: return "message too long for its buffer";
        case Fault::connection_lost: return "TCP connection lost";
        case Fault::bad_crc: return "bad CRC";
        case Fault::bad_marker: return "marker and ULPDU length disagree";
        case Fault::invalid_setup_frame: return "invalid request or reply frame";
        case Fault::insufficient_ird: return "insufficient IRD";
        case Fault::no_matching_rtr: return "no matching ready-to-receive type";
    }
    return "unassigned code";
}

std::string_view family_of(Fault fault) {
    switch (static_cast<unsigned>(fault) >> 8) {
        case 0x00: return "RDMAP";
        case 0x01: return "RDMAP remote protection error";
        case 0x02: return "RDMAP remote operation error";
        case 0x10: return "DDP";
        case 0x11: return "DDP tagged buffer error";
        case 0x12: return "DDP untagged buffer error";
        case 0x20:
        case 0x23: return "MPA";
        default: return "unassigned layer or type";
    }
}

std::string_view source_of(Fault fault) {
    if (layer_of(fault) == 1) return "RFC 5041 §7.2";
    if (layer_of(fault) == 2) return code_of(fault) <= 4 ? "RFC 5044 §8" : "RFC 6581 §8";
    return "RFC 5040 §4.8";
}

// Chelsio sends its MPA errors with type 3, where RFC 6580 has 0.
Fault with_standard_type(Fault fault) {
    const bool chelsio = layer_of(fault) == 2 && type_of(fault) == 3;
    return chelsio ? static_cast<Fault>(0x2000 | code_of(fault)) : fault;
}

}  // namespace

std::string describe(Fault fault) {
    return fmt::format("{}: {} ({}/{}/{:#04x}, {})", family_of(fault), name_of(with_standard_type(fault)),
                       layer_of(fault), type_of(fault), code_of(fault), source_of(fault));
}

}  // namespace weft::rdmap
