// The fields of InfiniBand's transport headers, and what they are for.
#pragma once

#include "tools/cli/decode/model.hpp"

namespace weft::decode::ib {

using enum Layer;

inline constexpr FieldKind opcode{transport, "opcode", "Opcode",
                                  "The service, the operation, and the packet's place in its message."};
inline constexpr FieldKind solicited{transport,
                                     "solicited",
                                     "Solicited event",
                                     "Wakes a receiver that waits for solicited completions only.",
                                     "",
                                     "Does not wake a receiver that waits for solicited completions only."};
inline constexpr FieldKind migrated{
    transport, "migreq",
    "MigReq",  "The QP is in the Migrated state, as it is when it has no alternate path.",
    "",        "Asks for no change of path. Some devices never set this bit."};
inline constexpr FieldKind version{transport, "transport_version", "Header version", "Must be 0."};
inline constexpr FieldKind reserved{transport, "", "Reserved", "Sent as zero, and not checked."};
inline constexpr FieldKind pad_count{transport, "pad_count", "Pad count",
                                     "How many bytes fill the payload up to a multiple of four."};
inline constexpr FieldKind pkey{transport, "pkey", "P_Key", "The partition. 0xffff is the default one."};
inline constexpr FieldKind fecn{
    transport, "fecn",
    "FECN",    "This packet met congestion. The ICRC leaves the bit out.",
    "",        "No mark of congestion on this packet's way. RoCEv2 uses IP's ECN bits for that."};
inline constexpr FieldKind becn{
    transport, "becn",
    "BECN",    "The receiver's packets met congestion. The ICRC leaves the bit out.",
    "",        "No report that the receiver's packets met congestion."};
inline constexpr FieldKind qp{transport, "qp", "Destination QP",
                              "The receiver's queue pair. QP 1 is the connection manager."};
inline constexpr FieldKind ack_request{transport,
                                       "ack_request",
                                       "Acknowledge request",
                                       "The sender wants an ACK for this packet.",
                                       "",
                                       "The sender asks for no ACK for this packet."};
inline constexpr FieldKind psn{transport, "psn", "PSN",
                               "Counts a requester's packets. A response carries its request's."};
inline constexpr FieldKind qkey{transport, "qkey", "Q_Key", "Must match that of the receiving datagram QP."};
inline constexpr FieldKind source_qp{transport, "source_qp", "Source QP",
                                     "Where an answer to this datagram should go."};
inline constexpr FieldKind iova{transport, "iova", "Virtual address",
                                "Where in the responder's region the operation begins."};
inline constexpr FieldKind rkey{transport, "rkey", "R_Key",
                                "Names the responder's region, as iWARP's STag does."};
inline constexpr FieldKind dma_length{transport, "dma_length", "DMA length",
                                      "The size of the whole Write or Read."};
inline constexpr FieldKind operand{transport, "operand", "Swap or add data", "What is swapped in, or added."};
inline constexpr FieldKind compare{transport, "compare", "Compare data",
                                   "What the word must hold for the swap to happen."};
inline constexpr FieldKind syndrome{transport, "syndrome", "Syndrome",
                                    "ACK with a credit count, RNR NAK with a delay, or NAK with a reason."};
inline constexpr FieldKind ack_type{transport, "ack_type", "Syndrome: type",
                                    "0 is an ACK, 1 an RNR NAK, and 3 a NAK."};
inline constexpr FieldKind credits{
    transport, "credits", "Syndrome: credits",
    "A code for how many receives the responder has posted. 31 gives no count."};
inline constexpr FieldKind rnr_timer{transport, "rnr_timer", "Syndrome: timer",
                                     "A code for how long the requester must wait before it tries again."};
inline constexpr FieldKind nak_code{transport, "nak_code", "Syndrome: code",
                                    "Why the responder did not take the packet."};
inline constexpr FieldKind msn{transport, "msn", "MSN", "How many requests the responder has completed."};
inline constexpr FieldKind original{transport, "original", "Original value",
                                    "What the word held before the operation."};
inline constexpr FieldKind immediate{transport, "immediate", "Immediate data",
                                     "Goes into a receive's completion, not into memory."};
inline constexpr FieldKind invalidate{transport, "invalidate_rkey", "Invalidate R_Key",
                                      "The receiver makes this key invalid before it delivers the message."};
inline constexpr FieldKind pad{transport, "", "Pad", "Fills the payload up to a multiple of four bytes."};
inline constexpr FieldKind icrc{transport, "", "ICRC",
                                "CRC-32 from the IP header on, without the fields that routers change."};
inline constexpr FieldKind data{payload, "", "Payload", "The application's bytes."};
inline constexpr FieldKind unknown{payload, "", "Not decoded", "Bytes that follow no known format."};

}  // namespace weft::decode::ib
