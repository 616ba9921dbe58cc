// Every kind of finding. docs/decode.md lists them.
#pragma once

#include "tools/cli/decode/report.hpp"

namespace weft::decode::rules {

using enum Severity;

// The capture
inline constexpr Rule truncated{warning, "truncated"};
inline constexpr Rule newer_trace{warning, "newer-trace"};
inline constexpr Rule mid_connection{note, "mid-connection"};
inline constexpr Rule no_setup{note, "no-setup"};
inline constexpr Rule gap{note, "gap"};
inline constexpr Rule skipped{note, "skipped"};
inline constexpr Rule retransmission{note, "retransmission"};
inline constexpr Rule tcp_checksum{note, "tcp-checksum"};
inline constexpr Rule forgotten{note, "forgotten"};

// Joined files
inline constexpr Rule lost{warning, "lost"};
inline constexpr Rule after_exit{note, "after-exit"};
inline constexpr Rule clock_offset{note, "clock-offset"};
inline constexpr Rule unrelated{note, "unrelated"};
inline constexpr Rule cut_short{note, "cut-short"};

// MPA
inline constexpr Rule bad_setup{error, "bad-setup", "RFC 5044 §7.1.2"};
inline constexpr Rule bad_revision{error, "bad-revision", "RFC 5044 §7.1.1"};
inline constexpr Rule setup_reserved{warning, "reserved-bits", "RFC 5044 §7.1.1"};
inline constexpr Rule early_reply{error, "early-reply", "RFC 5044 §7.1.2, rule 2"};
inline constexpr Rule early_fpdu{error, "early-fpdu", "RFC 5044 §7.1.2, rule 3"};
inline constexpr Rule responder_first{error, "responder-first", "RFC 5044 §7.1.2, rule 4"};
inline constexpr Rule enhanced_mismatch{error, "enhanced-mismatch", "RFC 6581 §10"};
inline constexpr Rule bad_depths{error, "bad-depths", "RFC 6581 §9.1"};
inline constexpr Rule bad_rtr{error, "bad-rtr", "RFC 6581 §9.2"};
inline constexpr Rule bad_crc{error, "bad-crc", "RFC 5044 §4.4"};
inline constexpr Rule bad_marker{error, "bad-marker", "RFC 5044 §4.3"};
inline constexpr Rule bad_pad{warning, "bad-pad", "RFC 5044 §4.1"};
inline constexpr Rule closed_early{warning, "closed-early", "RFC 5044 §8"};

// DDP and RDMAP
inline constexpr Rule short_segment{error, "bad-header", "RFC 5041 §4"};
inline constexpr Rule bad_ddp_header{error, "bad-header", "RFC 5041 §7.1"};
inline constexpr Rule bad_rdmap_header{error, "bad-header", "RFC 5040 §4.1"};
inline constexpr Rule ddp_reserved{warning, "reserved-bits", "RFC 5041 §4.1"};
inline constexpr Rule rdmap_reserved{warning, "reserved-bits", "RFC 5040 §4.1"};
inline constexpr Rule bad_msn{error, "bad-msn", "RFC 5041 §4.3"};
inline constexpr Rule offset_order{warning, "offset-order", "RFC 5041 §5.3"};
inline constexpr Rule offset_wraps{error, "offset-wraps", "RFC 5041 §7.1"};
inline constexpr Rule bad_read_request{error, "bad-body", "RFC 5040 §4.4"};
inline constexpr Rule bad_terminate{error, "bad-body", "RFC 5040 §4.8"};
inline constexpr Rule bad_atomic{error, "bad-body", "RFC 7306 §5.2"};
inline constexpr Rule bad_immediate{error, "bad-body", "RFC 7306 §6.2"};
inline constexpr Rule misaligned_atomic{error, "misaligned-atomic", "RFC 7306 §5.1"};
inline constexpr Rule beyond_ird{error, "beyond-ird", "RFC 5040 §6.1"};
inline constexpr Rule bad_read_response{error, "bad-response", "RFC 5040 §5.2.2"};
inline constexpr Rule bad_atomic_response{error, "bad-response", "RFC 7306 §5.2.2"};
inline constexpr Rule terminated{warning, "terminated", "RFC 5040 §7.2"};
inline constexpr Rule mirrored_terminate{warning, "mirrored-terminate", "RFC 5040 §4.8"};
inline constexpr Rule after_terminate{error, "after-terminate", "RFC 5040 §5.4"};

// RoCEv2, which no RFC defines
inline constexpr Rule bad_icrc{error, "bad-crc"};
inline constexpr Rule bad_packet{error, "bad-header"};
inline constexpr Rule bad_sequence{error, "bad-sequence"};
inline constexpr Rule bad_length{error, "bad-length"};
inline constexpr Rule misaligned_roce_atomic{error, "misaligned-atomic"};
inline constexpr Rule nak{warning, "nak"};

}  // namespace weft::decode::rules
