#include "ddp_rdmap/segment.hpp"

#include <fmt/core.h>

namespace weft::rdmap {
namespace {

constexpr std::size_t ddp_control_at = 0;
constexpr std::size_t rdmap_control_at = 1;
constexpr std::size_t stag_at = 2;
constexpr std::size_t tagged_offset_at = 6;
constexpr std::size_t queue_at = 6;
constexpr std::size_t msn_at = 10;
constexpr std::size_t message_offset_at = 14;

constexpr unsigned tagged_flag = 0x80;
constexpr unsigned last_flag = 0x40;
constexpr unsigned ddp_version_mask = 0x03;
constexpr unsigned rdmap_version_shift = 6;
constexpr unsigned opcode_mask = 0x0f;

}  // namespace

std::string_view name_of(Opcode opcode) {
    switch (opcode) {
        case Opcode::write: return "Write";
        case Opcode::read_request: return "Read Request";
        case Opcode::read_response: return "Read Response";
        case Opcode::send: return "Send";
        case Opcode::send_invalidate: return "Send with Invalidate";
        case Opcode::send_solicited: return "Send with Solicited Event";
        case Opcode::send_solicited_invalidate: return "Send with Solicited Event and Invalidate";
        case Opcode::terminate: return "Terminate";
        case Opcode::immediate: return "Immediate Data";
        case Opcode::immediate_solicited: return "Immediate Data with Solicited Event";
        case Opcode::atomic_request: return "Atomic Request";
        case Opcode::atomic_response: return "Atomic Response";
    }
    return "reserved opcode";
}

// Reserved bits are ignored on receipt (RFC 5041 §4.1, RFC 5040 §4.1).
Result<Header, Fault> Header::parse(ByteView ulpdu) {
    if (ulpdu.size() < tagged_size) return failure(Fault::ddp_catastrophic);
    const unsigned ddp = load_be<std::uint8_t>(ulpdu, ddp_control_at);
    const unsigned rdmap = load_be<std::uint8_t>(ulpdu, rdmap_control_at);
    Header header{.tagged = (ddp & tagged_flag) != 0,
                  .last = (ddp & last_flag) != 0,
                  .ddp_version = static_cast<std::uint8_t>(ddp & ddp_version_mask),
                  .rdmap_version = static_cast<std::uint8_t>(rdmap >> rdmap_version_shift),
                  .opcode = static_cast<Opcode>(rdmap & opcode_mask),
                  .stag = STag{load_be<std::uint32_t>(ulpdu, stag_at)}};
    if (header.tagged) {
        header.tagged_offset = Iova{load_be<std::uint64_t>(ulpdu, tagged_offset_at)};
        return header;
    }
    if (ulpdu.size() < untagged_size) return failure(Fault::ddp_catastrophic);
    header.queue = Queue{load_be<std::uint32_t>(ulpdu, queue_at)};
    header.msn = Msn{load_be<std::uint32_t>(ulpdu, msn_at)};
    header.message_offset = load_be<std::uint32_t>(ulpdu, message_offset_at);
    return header;
}

Result<void, Fault> Header::check() const {
    // RFC 5040 §7.2: first DDP's fields, then RDMAP's.
    if (ddp_version != current_version) {
        return failure(tagged ? Fault::tagged_invalid_version : Fault::untagged_invalid_version);
    }
    if (!tagged && queue > Queue::atomic_response) return failure(Fault::invalid_queue);
    if (rdmap_version != current_version) return failure(Fault::invalid_rdmap_version);
    if (opcode > Opcode::atomic_response || tagged != is_tagged(opcode) ||
        (!tagged && queue != queue_of(opcode))) {
        return failure(Fault::unexpected_opcode);
    }
    return {};
}

ByteView Header::emit(std::span<std::byte, untagged_size> out) const {
    store_be(out, ddp_control_at,
             static_cast<std::uint8_t>((tagged ? tagged_flag : 0) | (last ? last_flag : 0) | ddp_version));
    store_be(out, rdmap_control_at,
             static_cast<std::uint8_t>(rdmap_version << rdmap_version_shift | static_cast<int>(opcode)));
    store_be(out, stag_at, number(stag));
    if (tagged) {
        store_be(out, tagged_offset_at, number(tagged_offset));
    } else {
        store_be(out, queue_at, static_cast<std::uint32_t>(queue));
        store_be(out, msn_at, static_cast<std::uint32_t>(msn));
        store_be(out, message_offset_at, message_offset);
    }
    return out.first(size());
}

std::string Header::describe() const {
    if (tagged) {
        return fmt::format("{} to STag {:#x} at {:#x}", name_of(opcode), number(stag), number(tagged_offset));
    }
    return fmt::format("{} on queue {}, MSN {}, offset {}{}", name_of(opcode),
                       static_cast<std::uint32_t>(queue), static_cast<std::uint32_t>(msn), message_offset,
                       invalidates(opcode) ? fmt::format(", for STag {:#x}", number(stag)) : "");
}

}  // namespace weft::rdmap
