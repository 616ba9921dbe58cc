// The fields of MPA, DDP and RDMAP, and what they are for.
#pragma once

#include "tools/cli/decode/model.hpp"

namespace weft::decode::iwarp_field {

using enum Layer;

inline constexpr FieldKind key{mpa, "", "Key", "Says that MPA begins here, and which side speaks.",
                               "RFC 5044 §7.1.1"};
inline constexpr FieldKind wants_markers{mpa,
                                         "wants_markers",
                                         "Markers (M)",
                                         "The sender wants markers in the FPDUs that it receives.",
                                         "RFC 5044 §7.1.1",
                                         "The sender wants no markers in the FPDUs that it receives."};
inline constexpr FieldKind wants_crc{
    mpa,
    "wants_crc",
    "CRC (C)",
    "The sender asks for CRCs, so both sides will send and check them.",
    "RFC 5044 §7.1.1",
    "The sender does not ask for CRCs. They are still used if its peer does."};
inline constexpr FieldKind rejected{mpa,
                                    "rejected",
                                    "Rejected (R)",
                                    "In a reply: the application refused the connection.",
                                    "RFC 5044 §7.1.1",
                                    "The connection is not refused. Only a reply can refuse it."};
inline constexpr FieldKind enhanced{mpa,
                                    "enhanced",
                                    "Enhanced (S)",
                                    "The private data begins with IRD and ORD.",
                                    "RFC 6581 §6",
                                    "The private data has no IRD and ORD in front."};
inline constexpr FieldKind mpa_reserved{mpa, "", "Reserved", "Sent as zero, and not checked.",
                                        "RFC 5044 §7.1.1"};
inline constexpr FieldKind revision{mpa, "revision", "Revision",
                                    "1 is RFC 5044's MPA; 2 adds RFC 6581's negotiation.", "RFC 5044 §7.1.1"};
inline constexpr FieldKind private_length{mpa, "private_length", "Private data length",
                                          "How many bytes follow, at most 512.", "RFC 5044 §7.1.1"};
inline constexpr FieldKind peer_to_peer{
    mpa,
    "peer_to_peer",
    "Peer to peer (A)",
    "The initiator will send an empty message first, so that either application may begin.",
    "RFC 6581 §9.2",
    "Client and server: the initiator's application must send first."};
inline constexpr FieldKind rtr_send{mpa,
                                    "",
                                    "RTR by Send (B)",
                                    "An empty Send may be that first message.",
                                    "RFC 6581 §9.2",
                                    "An empty Send is not offered as a first message."};
inline constexpr FieldKind rtr_write{mpa,
                                     "",
                                     "RTR by Write (C)",
                                     "An empty Write may be that first message.",
                                     "RFC 6581 §9.2",
                                     "An empty Write is not offered as a first message."};
inline constexpr FieldKind rtr_read{mpa,
                                    "",
                                    "RTR by Read (D)",
                                    "An empty Read may be that first message.",
                                    "RFC 6581 §9.2",
                                    "An empty Read is not offered as a first message."};
inline constexpr FieldKind ird{
    mpa, "ird", "IRD", "How many of the peer's Reads the sender can have under way.", "RFC 6581 §9.1"};
inline constexpr FieldKind ord{
    mpa, "ord", "ORD", "How many Reads of its own the sender wants to have under way.", "RFC 6581 §9.1"};
inline constexpr FieldKind rtr{mpa, "rtr", "Ready to receive (B, C, D)",
                               "The kinds of empty first message that the sender supports.", "RFC 6581 §9.2"};
inline constexpr FieldKind private_data{payload, "private_data", "Private data",
                                        "For the peer's application, before the connection is made.",
                                        "RFC 5044 §7.1.4"};

inline constexpr FieldKind ulpdu_length{
    mpa, "ulpdu_length", "ULPDU length",
    "The size of the DDP segment, by which the receiver finds the next FPDU.", "RFC 5044 §4.1"};
inline constexpr FieldKind pad{mpa, "", "Pad", "Zeros that make the FPDU a multiple of four bytes.",
                               "RFC 5044 §4.1"};
inline constexpr FieldKind crc{
    mpa, "", "CRC", "CRC32c of the FPDU with its markers, low byte first. Present even when it is off.",
    "RFC 5044 §4.4"};
inline constexpr FieldKind marker{
    mpa, "", "Marker", "At every 512th byte of the stream: the distance back to this FPDU's length.",
    "RFC 5044 §4.3"};

inline constexpr FieldKind tagged{ddp,
                                  "tagged",
                                  "Tagged (T)",
                                  "Tagged: the sender names the buffer.",
                                  "RFC 5041 §4.1",
                                  "Untagged: the receiver takes the next buffer of a queue."};
inline constexpr FieldKind last{ddp,
                                "last",
                                "Last (L)",
                                "This segment ends its message.",
                                "RFC 5041 §4.1",
                                "More segments of this message follow."};
inline constexpr FieldKind ddp_reserved{ddp, "", "Reserved", "Sent as zero, and not checked.",
                                        "RFC 5041 §4.1"};
inline constexpr FieldKind ddp_version{ddp, "ddp_version", "Version", "Must be 1.", "RFC 5041 §4.1"};
inline constexpr FieldKind stag{ddp, "stag", "STag", "Names the receiver's buffer. Verbs calls it the rkey.",
                                "RFC 5041 §4.2"};
inline constexpr FieldKind tagged_offset{
    ddp, "tagged_offset", "Tagged offset",
    "Where in that buffer this segment's first byte goes. Verbs calls it the iova.", "RFC 5041 §4.2"};
inline constexpr FieldKind queue{
    ddp, "queue", "Queue",
    "0 for Sends, 1 for Read and atomic requests, 2 for Terminate, 3 for atomic responses.", "RFC 5041 §4.3"};
inline constexpr FieldKind msn{
    ddp, "msn", "MSN", "Counts the queue's messages from 1, and so picks the buffer.", "RFC 5041 §4.3"};
inline constexpr FieldKind message_offset{ddp, "message_offset", "Message offset",
                                          "Where in the message this segment's first byte belongs.",
                                          "RFC 5041 §4.3"};

inline constexpr FieldKind rdmap_version{rdmap, "rdmap_version", "Version", "Must be 1.", "RFC 5040 §4.1"};
inline constexpr FieldKind rdmap_reserved{rdmap, "", "Reserved", "Sent as zero, and not checked.",
                                          "RFC 5040 §4.1"};
inline constexpr FieldKind opcode{rdmap, "opcode", "Opcode", "The kind of message.", "RFC 5040 §4.1"};
inline constexpr FieldKind invalidate_stag{
    rdmap, "invalidate_stag", "Invalidate STag",
    "The receiver makes this STag invalid before it delivers the message.", "RFC 5040 §4.1"};
inline constexpr FieldKind reserved{rdmap, "", "Reserved", "Zero, except in a Send with Invalidate.",
                                    "RFC 5040 §4.1"};
inline constexpr FieldKind sink_stag{rdmap, "sink_stag", "Sink STag",
                                     "The requester's buffer, which the response will name.",
                                     "RFC 5040 §4.4"};
inline constexpr FieldKind sink_offset{rdmap, "sink_offset", "Sink offset",
                                       "Where in the requester's buffer the data goes.", "RFC 5040 §4.4"};
inline constexpr FieldKind read_length{rdmap, "read_length", "Read size", "How many bytes to read.",
                                       "RFC 5040 §4.4"};
inline constexpr FieldKind source_stag{rdmap, "source_stag", "Source STag", "The responder's buffer.",
                                       "RFC 5040 §4.4"};
inline constexpr FieldKind source_offset{rdmap, "source_offset", "Source offset",
                                         "Where in the responder's buffer the data lies.", "RFC 5040 §4.4"};

inline constexpr FieldKind error_layer{
    rdmap, "error_layer", "Layer", "Which layer found the error: 0 RDMAP, 1 DDP, 2 MPA.", "RFC 5040 §4.8"};
inline constexpr FieldKind error_type{rdmap, "error_type", "Error type",
                                      "The family of the error within that layer.", "RFC 5040 §4.8"};
inline constexpr FieldKind error_code{rdmap, "error_code", "Error code", "The error within that family.",
                                      "RFC 5040 §4.8"};
inline constexpr FieldKind quoted_parts{rdmap, "", "Header control (M, D, R)",
                                        "Which parts of the message at fault follow.", "RFC 5040 §4.8"};
inline constexpr FieldKind quoted{rdmap, "", "Message at fault", "Its length and headers, as they arrived.",
                                  "RFC 5040 §4.8"};

inline constexpr FieldKind immediate{rdmap, "immediate", "Immediate data",
                                     "Goes into a receive's completion, not into memory.", "RFC 7306 §6.2"};
inline constexpr FieldKind atomic_code{rdmap, "atomic_code", "Atomic operation",
                                       "0 is FetchAdd, and 2 is CmpSwap.", "RFC 7306 §5.2.1"};
inline constexpr FieldKind identifier{rdmap, "identifier", "Request identifier",
                                      "Ties an atomic's response to its request.", "RFC 7306 §5.2.1"};
inline constexpr FieldKind atomic_stag{rdmap, "stag", "Remote STag", "The responder's buffer.",
                                       "RFC 7306 §5.2.1"};
inline constexpr FieldKind atomic_offset{rdmap, "tagged_offset", "Remote offset",
                                         "Where the word lies. It must be a multiple of 8.",
                                         "RFC 7306 §5.2.1"};
inline constexpr FieldKind operand{rdmap, "operand", "Add or swap data", "What is added, or swapped in.",
                                   "RFC 7306 §5.2.1"};
inline constexpr FieldKind operand_mask{rdmap, "operand_mask", "Add or swap mask",
                                        "Add: the top bit of each field. Swap: the bits that change.",
                                        "RFC 7306 §5.2.1"};
inline constexpr FieldKind compare{rdmap, "compare", "Compare data",
                                   "What the word must hold for the swap to happen.", "RFC 7306 §5.2.1"};
inline constexpr FieldKind compare_mask{rdmap, "compare_mask", "Compare mask", "The bits that are compared.",
                                        "RFC 7306 §5.2.1"};
inline constexpr FieldKind original{rdmap, "original", "Original value",
                                    "What the word held before the operation.", "RFC 7306 §5.2.2"};

inline constexpr FieldKind data{payload, "", "Payload", "The application's bytes.", "RFC 5041 §4.4"};
inline constexpr FieldKind unknown{payload, "", "Not decoded", "Bytes that follow no known format."};

}  // namespace weft::decode::iwarp_field
