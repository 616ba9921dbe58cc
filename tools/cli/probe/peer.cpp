#include "tools/cli/probe/peer.hpp"

#include <algorithm>
#include <random>

#include "core/settings/spelling.hpp"

namespace weft::probe {
namespace {

using namespace std::chrono_literals;

// rping's Send: an address, an STag and a length. The target describes its regions in the same way.
constexpr std::size_t advert_size = 16;

Bytes advert_of(const Region& region) {
    Bytes bytes(advert_size);
    store_be(bytes, 0, number(region.base));
    store_be(bytes, 8, number(region.stag));
    store_be(bytes, 12, region.length);
    return bytes;
}

Region region_in(ByteView advert) {
    return {STag{load_be<std::uint32_t>(advert, 8)}, Iova{load_be<std::uint64_t>(advert, 0)},
            load_be<std::uint32_t>(advert, 12)};
}

// The target's private data: its name, a hash of ours, and its regions.
constexpr std::string_view target_name = "weft-target1";
constexpr std::size_t hash_at = target_name.size();
constexpr std::size_t regions_at = hash_at + 4;
constexpr std::size_t target_data_size = regions_at + 7 * advert_size;

}  // namespace

Bytes target::private_data_for(Script script) {
    Bytes bytes(target_name.size() + 1, static_cast<std::byte>(script));
    copy_bytes(bytes, std::as_bytes(std::span{target_name}));
    return bytes;
}

bool target::sent(const SetupFrame& reply) {
    const ByteView data{reply.private_data};
    return data.size() == target_data_size &&
           std::ranges::equal(data.first(hash_at), std::as_bytes(std::span{target_name}));
}

bool target::received(const SetupFrame& reply, ByteView private_data) {
    std::uint32_t hash = 0;
    for (const std::byte byte : private_data) hash = hash * 31 + std::to_integer<std::uint32_t>(byte) + 1;
    return sent(reply) && load_be<std::uint32_t>(reply.private_data, hash_at) == hash;
}

Bytes fresh_text(std::size_t size) {
    static std::minstd_rand random{std::random_device{}()};
    Bytes text(size);
    std::ranges::generate(text, [] { return static_cast<std::byte>('!' + random() % 94); });
    if (size > 1) text.back() = std::byte{0};
    return text;
}

void Peer::meet() {
    if (initiates()) {
        const rdmap::ReadRequest read = solicit_read(32);
        memory_ = {read.sink_stag, read.sink_offset, rping_size};
        finish_round(read);
        return;
    }
    auto first = hear();
    // In revision 1, a Chelsio card may send an RTR that nobody negotiated.
    if (first && first->header.opcode != Opcode::send && !expect_setup().enhanced) {
        if (const auto read = rdmap::ReadRequest::parse(first->body); read && read->length == 0) {
            send(Header::for_tagged(Opcode::read_response, read->sink_stag, read->sink_offset), {});
        }
        first = hear();
    }
    if (!first) fail_for_lack_of("rping's first Send");
    require(first->header.opcode == Opcode::send && first->body.size() == advert_size,
            "instead of rping's first Send, the peer sent {}", first->describe());
    memory_ = region_in(first->body);
    if (memory_.length != rping_size) {
        throw PeerGone{fmt::format("the peer's rping has a buffer of {} bytes; start it with -S {}",
                                   memory_.length, rping_size)};
    }
}

void Peer::wind_up() {
    try {
        begin();
        if (initiates() && agreed_rtr() != mpa::Rtr::none) meet();
    } catch (const Outcome&) {
        return;  // Other cases judge this part.
    }
}

Region Peer::memory(target::Memory which) {
    const SetupFrame& reply = expect_setup();
    if (!target::sent(reply)) end_as(Verdict::inconclusive, "the peer's program is no longer the target");
    const Region region = region_in(
        std::span{reply.private_data}.subspan(regions_at + static_cast<std::size_t>(which) * advert_size));
    require_support(region.length != 0, which == target::Memory::atomic ? "the device has no atomics"
                                                                        : "the device has no such memory");
    return region;
}

std::uint32_t Peer::receive_size() {
    return target::sent(expect_setup()) ? target::receive_size : advert_size;
}

Bytes Peer::greeting(std::uint32_t size) const { return advert_of({own_stag, own_offset, size}); }

Message Peer::expect_greeted(std::uint32_t size) {
    if (!initiates()) return expect(Opcode::send);
    Message message = expect(Opcode::read_request);
    const auto read = rdmap::ReadRequest::parse(message.body);
    require(read.has_value(), "the peer's Read Request has {} bytes, not 28", message.body.size());
    require(read->source_stag == own_stag && read->source_offset == own_offset && read->length == size,
            "the peer Reads {} bytes of STag {:#x} at {:#x}, which is not what our Send named", read->length,
            number(read->source_stag), number(read->source_offset));
    return message;
}

rdmap::ReadRequest Peer::solicit_read(std::uint32_t size) {
    send(untagged(Opcode::send), greeting(size));
    return *rdmap::ReadRequest::parse(expect_greeted(size).body);
}

std::vector<Message> Peer::finish_round(const rdmap::ReadRequest& read, std::size_t piece) {
    const Bytes text = fresh_text(read.length);
    send(Header::for_tagged(Opcode::read_response, read.sink_stag, read.sink_offset), text, piece);
    Message first_send = expect(Opcode::send);
    send(untagged(Opcode::send), greeting(read.length));
    Message write = expect(Opcode::write);
    require(write.body == text, "the peer Wrote back other bytes than it had Read");
    return {std::move(write), std::move(first_send), expect(Opcode::send)};
}

std::vector<Message> Peer::play_round() {
    send(untagged(Opcode::send), greeting());
    const Message first = expect_greeted();
    if (!initiates()) return {first};
    std::vector<Message> messages = finish_round(*rdmap::ReadRequest::parse(first.body));
    messages.insert(messages.begin(), first);
    return messages;
}

Bytes Peer::frame_read(const Region& region, std::uint64_t offset, std::uint32_t size, Iova sink) {
    return frame(untagged(Opcode::read_request),
                 rdmap::ReadRequest{own_stag, sink, size, region.stag, region.base + offset}.emit());
}

Message Peer::read(const Region& region, std::uint64_t offset, std::uint32_t size) {
    link().send(frame_read(region, offset, size));
    Message response = expect(Opcode::read_response);
    require(response.body.size() == size, "a Read of {} bytes returned {}", size, response.body.size());
    return response;
}

void Peer::expect_contents(const Region& region, std::uint64_t offset, ByteView expected) {
    const Bytes found = read(region, offset, static_cast<std::uint32_t>(expected.size())).body;
    const auto difference = std::ranges::mismatch(found, expected).in1;
    require(difference == found.end(), "of {} bytes that were Read back, byte {} is wrong", found.size(),
            difference - found.begin());
}

std::optional<Message> Peer::hear_objection() {
    auto message = hear(Clock::now() + 50ms);
    if (!message && !link().peer_closed()) {
        // A peer that let the fault pass will answer this, which spares the wait for the time limit.
        link().send(frame_read(memory_, 0, memory_.length == 0 ? 0 : 8));
        message = hear();
    }
    if (message && message->header.opcode != Opcode::terminate) {
        end_as(Verdict::fail, "the peer carried on, and sent {}", message->describe());
    }
    return message;
}

Message Peer::expect_terminate(std::initializer_list<Fault> acceptable) {
    auto message = hear_objection();
    if (!message) fail_for_lack_of("a Terminate");
    if (acceptable.size() != 0) expect_fault(*message, acceptable);
    return std::move(*message);
}

void expect_fault(const Message& terminate, std::initializer_list<Fault> acceptable) {
    const Fault named = rdmap::Terminate::parse(terminate.body).fault;
    if (std::ranges::count(acceptable, named) != 0) return;
    require(std::ranges::count(acceptable, mirrored(named)) == 0,
            "the Terminate has layer and type swapped: {}/{}/{:#04x} for {}", layer_of(named), type_of(named),
            code_of(named), describe(mirrored(named)));
    std::vector<std::string> names;
    for (const Fault fault : acceptable) names.push_back(describe(fault));
    end_as(Verdict::fail, "the Terminate names {}; expected {}", describe(named), join(names, " or "));
}

}  // namespace weft::probe
