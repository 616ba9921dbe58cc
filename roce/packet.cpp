#include "roce/packet.hpp"

namespace weft::roce {
namespace {

constexpr std::size_t notification_reserved_size = 16;

constexpr std::size_t code_of(Service service, Opcode opcode) {
    return static_cast<std::size_t>(service) << 5 | static_cast<std::size_t>(opcode);
}

constexpr std::array<Layout, 256> layouts = [] {
    using enum Opcode;
    std::array<Layout, 256> table{};
    const auto rc = [&](Opcode opcode) -> Layout& { return table.at(code_of(Service::rc, opcode)); };
    rc(send_first) = {.kind = Kind::send, .first = true};
    rc(send_middle) = {.kind = Kind::send};
    rc(send_last) = {.kind = Kind::send, .last = true};
    rc(send_last_immediate) = {.kind = Kind::send, .last = true, .immediate = true};
    rc(send_last_invalidate) = {.kind = Kind::send, .last = true, .invalidate = true};
    rc(send_only) = {.kind = Kind::send, .first = true, .last = true};
    rc(send_only_immediate) = {.kind = Kind::send, .first = true, .last = true, .immediate = true};
    rc(send_only_invalidate) = {.kind = Kind::send, .first = true, .last = true, .invalidate = true};
    rc(write_first) = {.kind = Kind::write, .first = true, .reth = true};
    rc(write_middle) = {.kind = Kind::write};
    rc(write_last) = {.kind = Kind::write, .last = true};
    rc(write_last_immediate) = {.kind = Kind::write, .last = true, .immediate = true};
    rc(write_only) = {.kind = Kind::write, .first = true, .last = true, .reth = true};
    rc(write_only_immediate) = {
        .kind = Kind::write, .first = true, .last = true, .reth = true, .immediate = true};
    rc(read_request) = {.kind = Kind::read_request, .first = true, .last = true, .reth = true};
    rc(read_response_first) = {.kind = Kind::read_response, .first = true, .aeth = true};
    rc(read_response_middle) = {.kind = Kind::read_response};
    rc(read_response_last) = {.kind = Kind::read_response, .last = true, .aeth = true};
    rc(read_response_only) = {.kind = Kind::read_response, .first = true, .last = true, .aeth = true};
    rc(acknowledge) = {.kind = Kind::acknowledge, .aeth = true};
    rc(atomic_acknowledge) = {.kind = Kind::atomic_acknowledge, .aeth = true, .atomic_ack_eth = true};
    rc(compare_swap) =
        rc(fetch_add) = {.kind = Kind::atomic, .first = true, .last = true, .atomic_eth = true};
    rc(atomic_write) = {.kind = Kind::atomic_write, .first = true, .last = true, .reth = true};

    // UC has RC's Sends and Writes, without invalidation. UD has the Sends of one packet.
    for (std::size_t code = 0; code <= code_of(Service::rc, write_only_immediate); ++code) {
        table.at(code_of(Service::uc, static_cast<Opcode>(code))) = table.at(code);
    }
    for (const Opcode opcode : {send_only, send_only_immediate}) {
        (table.at(code_of(Service::ud, opcode)) = rc(opcode)).deth = true;
    }
    table.at(code_of(Service::congestion, notification)) = {.kind = Kind::notification};
    return table;
}();

// Walks through big-endian fields whose room has been checked.
template <typename Bytes>
struct Fields {
    Bytes bytes;
    std::size_t offset = 0;

    template <typename T>
    T take() {
        return load_be<T>(bytes, std::exchange(offset, offset + sizeof(T)));
    }
    template <typename T>
    void put(T value) {
        store_be(bytes, std::exchange(offset, offset + sizeof(T)), value);
    }
};

// Bits of the BTH's first, second and third word.
constexpr std::uint32_t solicited_bit = 1U << 23;
constexpr std::uint32_t migrated_bit = 1U << 22;
constexpr std::uint32_t version_bits = 0xfU << 16;
constexpr int padding_shift = 20;
constexpr std::uint32_t becn_bit = 1U << 30;
constexpr std::uint32_t ack_request_bit = 1U << 31;

void parse_extensions(Packet& packet, Fields<ByteView>& in) {
    const Layout& layout = packet.layout();
    if (layout.deth) {
        packet.qkey = in.take<std::uint32_t>();
        packet.source_qp = in.take<std::uint32_t>() & mask_24;
    }
    if (layout.reth || layout.atomic_eth) {
        packet.iova = Iova{in.take<std::uint64_t>()};
        packet.key = Key{in.take<std::uint32_t>()};
    }
    if (layout.reth) packet.length = in.take<std::uint32_t>();
    if (layout.atomic_eth) {
        packet.swap_or_add = in.take<std::uint64_t>();
        packet.compare = in.take<std::uint64_t>();
    }
    if (layout.aeth) {
        const auto word = in.take<std::uint32_t>();
        packet.syndrome = {static_cast<Syndrome::Type>(word >> 29 & 3),
                           static_cast<std::uint8_t>(word >> 24 & 31)};
        packet.msn = word & mask_24;
    }
    if (layout.atomic_ack_eth) packet.original = in.take<std::uint64_t>();
    if (layout.immediate || layout.invalidate) packet.immediate_or_key = in.take<std::uint32_t>();
}

void emit_extensions(const Packet& packet, Fields<MutableBytes>& out) {
    const Layout& layout = packet.layout();
    if (layout.deth) {
        out.put(packet.qkey);
        out.put(packet.source_qp);
    }
    if (layout.reth || layout.atomic_eth) {
        out.put(number(packet.iova));
        out.put(number(packet.key));
    }
    if (layout.reth) out.put(packet.length);
    if (layout.atomic_eth) {
        out.put(packet.swap_or_add);
        out.put(packet.compare);
    }
    if (layout.aeth) {
        out.put(static_cast<std::uint32_t>(packet.syndrome.type) << 29 |
                std::uint32_t{packet.syndrome.value} << 24 | (packet.msn & mask_24));
    }
    if (layout.atomic_ack_eth) out.put(packet.original);
    if (layout.immediate || layout.invalidate) out.put(packet.immediate_or_key);
    if (layout.kind == Kind::notification) std::memset(&out.bytes[out.offset], 0, notification_reserved_size);
}

}  // namespace

std::size_t Layout::header_size() const {
    return Packet::bth_size + (deth ? 8 : 0) + (reth ? 16 : 0) + (atomic_eth ? 28 : 0) + (aeth ? 4 : 0) +
           (atomic_ack_eth ? 8 : 0) + (immediate || invalidate ? 4 : 0) +
           (kind == Kind::notification ? notification_reserved_size : 0);
}

const Layout& Packet::layout() const { return layouts[code_of(service, opcode)]; }

Result<Packet, Counter> Packet::parse(ByteView bytes) {
    if (bytes.size() < bth_size) return failure(Counter::bad_length);
    Fields<ByteView> in{bytes};
    const auto first = in.take<std::uint32_t>();
    const auto second = in.take<std::uint32_t>();
    const auto third = in.take<std::uint32_t>();
    forbid_rereading();
    Packet packet{.service = static_cast<Service>(first >> 29),
                  .opcode = static_cast<Opcode>(first >> 24 & 31),
                  .solicited = (first & solicited_bit) != 0,
                  .migrated = (first & migrated_bit) != 0,
                  .ack_request = (third & ack_request_bit) != 0,
                  .pkey = static_cast<std::uint16_t>(first),
                  .destination_qp = second & mask_24,
                  .psn = to_psn(third)};
    // An RC request of an unknown kind goes on, because it is owed a NAK.
    const bool unknown = packet.layout().kind == Kind::unknown && packet.service != Service::rc;
    if (unknown || (first & version_bits) != 0) return failure(Counter::bad_header);

    const std::size_t headers = packet.layout().header_size();
    const std::size_t padding = first >> padding_shift & 3;
    if (bytes.size() < headers + padding || bytes.size() > headers + max_mtu || bytes.size() % 4 != 0) {
        return failure(Counter::bad_length);
    }
    parse_extensions(packet, in);
    forbid_rereading();
    packet.payload = bytes.subspan(headers, bytes.size() - headers - padding);
    return packet;
}

void Packet::emit(MutableBytes out, std::size_t payload_size) const {
    Fields<MutableBytes> fields{out};
    fields.put(static_cast<std::uint32_t>(code_of(service, opcode) << 24 | (solicited ? solicited_bit : 0) |
                                          (migrated ? migrated_bit : 0) |
                                          padding_for(payload_size) << padding_shift | pkey));
    fields.put((service == Service::congestion ? becn_bit : 0) | destination_qp);
    fields.put((ack_request ? ack_request_bit : 0) | value_of(psn));
    emit_extensions(*this, fields);
}

}  // namespace weft::roce
