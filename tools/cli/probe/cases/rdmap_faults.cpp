// RDMAP's checks, invalidation, and the Terminate message itself (RFC 5040 §4.8, §5.4 and §7).
#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

using rdmap::Terminate;
using target::Memory;

void bad_version(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.untagged(Opcode::send);
    header.rdmap_version = 2;
    peer.send(header, peer.greeting());
    peer.expect_terminate({Fault::invalid_rdmap_version});
}

void bad_opcode(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(peer.untagged(Opcode{15}), peer.greeting());
    peer.expect_terminate({Fault::unexpected_opcode});
}

void send_on_wrong_queue(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.untagged(Opcode::read_request);
    header.opcode = Opcode::send;
    peer.send(header, peer.greeting());
    peer.expect_terminate({Fault::unexpected_opcode, Fault::invalid_queue});
}

void tagged_send(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.memory().write_at(0);
    header.opcode = Opcode::send;
    peer.send(header, peer.greeting());
    peer.expect_terminate();
}

void unasked_response(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.memory().write_at(0);
    header.opcode = Opcode::read_response;
    peer.send(header, fresh_text(16));
    peer.expect_terminate();
}

Message read_from(Peer& peer, const Region& region, std::uint64_t offset,
                  std::initializer_list<Fault> faults) {
    peer.link().send(peer.frame_read(region, offset, 16));
    return peer.expect_terminate(faults);
}

void read_bad_stag(Trial& trial) {
    Peer& peer = trial.ready();
    read_from(peer, peer.memory().with_unknown_stag(), 0, {Fault::protection_invalid_stag});
}

void read_below_base(Trial& trial) {
    Peer& peer = trial.ready();
    read_from(peer, peer.memory(), -1ULL, {Fault::protection_bounds});
}

void read_past_end(Trial& trial) {
    Peer& peer = trial.ready();
    read_from(peer, peer.memory(), rping_size - 15, {Fault::protection_bounds});
}

void read_wraps(Trial& trial) {
    Peer& peer = trial.ready();
    read_from(peer, {peer.memory().stag}, -8ULL, {Fault::protection_offset_wraps, Fault::protection_bounds});
}

void read_no_rights(Trial& trial) {
    Peer& peer = trial.ready();
    read_from(peer, peer.memory(Memory::write_only), 0, {Fault::protection_access_rights});
}

void read_other_pd(Trial& trial) {
    Peer& peer = trial.ready();
    read_from(peer, peer.memory(Memory::other_pd), 0,
              {Fault::protection_stag_not_associated, Fault::protection_invalid_stag});
}

void send_invalidate(Peer& peer, Opcode opcode, const Region& region) {
    Header header = peer.untagged(opcode);
    header.stag = region.stag;
    peer.send(header, fresh_text(8));
}

void invalidate_with(Trial& trial, Opcode opcode) {
    Peer& peer = trial.ready();
    const Region region = peer.memory(Memory::invalidatable);
    prepare([&] { peer.read(region, 0, 8); });
    send_invalidate(peer, opcode, region);
    const auto echo = peer.hear();
    if (!echo) peer.fail_for_lack_of("the Send's echo");
    const Fault fault = Terminate::parse(echo->body).fault;
    // Without windows the target offers an ordinary region, which a device need not let a peer invalidate.
    require_support(
        echo->header.opcode != Opcode::terminate ||
            (fault != Fault::protection_cannot_invalidate && fault != Fault::operation_cannot_invalidate),
        "the target has no memory that this device lets a peer invalidate");
    require(echo->header.opcode == Opcode::send, "the peer sent {}", echo->describe());
    read_from(peer, region, 0, {});
}

void invalidate(Trial& trial) { invalidate_with(trial, Opcode::send_invalidate); }
void invalidate_solicited(Trial& trial) { invalidate_with(trial, Opcode::send_solicited_invalidate); }

void invalidate_bad_stag(Trial& trial) {
    Peer& peer = trial.ready();
    send_invalidate(peer, Opcode::send_invalidate, peer.memory().with_unknown_stag());
    peer.expect_terminate({Fault::protection_cannot_invalidate, Fault::operation_cannot_invalidate,
                           Fault::protection_invalid_stag});
}

void invalidate_other_pd(Trial& trial) {
    Peer& peer = trial.ready();
    send_invalidate(peer, Opcode::send_invalidate, peer.memory(Memory::other_pd));
    peer.expect_terminate({Fault::protection_cannot_invalidate, Fault::operation_cannot_invalidate,
                           Fault::protection_stag_not_associated});
}

Header bad_write(Peer& peer) { return peer.memory().with_unknown_stag().write_at(0); }

// This serves the cases that judge a Terminate. Whether one comes at all is for others to say.
Message provoke_terminate(Peer& peer) {
    Message terminate;
    peer.send(bad_write(peer), fresh_text(16));
    prepare([&] { terminate = peer.expect_terminate(); });
    return terminate;
}

void terminate_format(Trial& trial) {
    const Message terminate = provoke_terminate(trial.ready());
    require(terminate.header.msn == rdmap::Msn::first && terminate.header.message_offset == 0, "it is a {}",
            terminate.header.describe());
    require(terminate.body.size() >= 4, "it has only {} bytes", terminate.body.size());
    const auto control = load_be<std::uint32_t>(terminate.body, 0);
    require((control & 0x1fff) == 0, "its first word is {:#010x}, with reserved bits set", control);
}

void terminate_quotes_header(Trial& trial) {
    Peer& peer = trial.ready();
    const Terminate terminate = Terminate::parse(provoke_terminate(peer).body);
    require(terminate.header.has_value(), "the Terminate quotes no DDP header");
    require(terminate.header == bad_write(peer), "the Terminate quotes a {}", terminate.header->describe());
    const std::size_t length = Header::tagged_size + 16;
    require(terminate.segment_length.value_or(length) == length, "the Terminate gives a length of {}, not {}",
            terminate.segment_length.value_or(0), length);
}

void terminate_quotes_read(Trial& trial) {
    Peer& peer = trial.ready();
    const Region region = peer.memory().with_unknown_stag();
    Terminate terminate;
    prepare([&] { terminate = Terminate::parse(read_from(peer, region, 0, {}).body); });
    require(terminate.read_request.has_value(), "the Terminate quotes no Read Request");
    require(terminate.read_request == rdmap::ReadRequest{own_stag, own_offset, 16, region.stag, region.base},
            "the Terminate quotes another Read Request: {}", terminate.describe());
}

void terminate_names_first(Trial& trial) {
    Peer& peer = trial.ready();
    Header second = peer.untagged(Opcode::send);
    second.rdmap_version = 2;
    Bytes fpdus = peer.frame(bad_write(peer), fresh_text(16));
    append(fpdus, peer.frame(second, peer.greeting()));
    peer.link().send(fpdus);
    Fault named{};
    prepare([&] { named = Terminate::parse(peer.expect_terminate().body).fault; });
    require(named != Fault::invalid_rdmap_version && mirrored(named) != Fault::invalid_rdmap_version,
            "the Terminate names the second fault");
}

void terminate_is_last(Trial& trial) {
    Peer& peer = trial.ready();
    provoke_terminate(peer);
    const Bytes rest = peer.hear_rest();
    require(rest.empty(), "the peer sent {} bytes after its Terminate", rest.size());
}

void terminate_received(Trial& trial) {
    Peer& peer = trial.ready();
    Bytes fpdus = peer.frame(peer.untagged(Opcode::terminate), Terminate{}.emit());
    append(fpdus, peer.frame_read(peer.memory(), 0, 8));
    peer.link().send(fpdus);
    if (const auto more = peer.hear()) end_as(Verdict::fail, "the peer went on to send {}", more->describe());
    if (!peer.link().peer_closed()) peer.fail_for_lack_of("a close");
}

}  // namespace

Cases rdmap_fault_cases() {
    using enum Case::Need;
    constexpr std::string_view checks = "RFC 5040 §7.2 MUST";
    return {
        {"rdmap.bad-version", checks, "RDMAP version 2 gets Terminate 0/2/5", faults, bad_version},
        {"rdmap.bad-opcode", checks, "Opcode 15 gets Terminate 0/2/6", faults, bad_opcode},
        {"rdmap.send-on-wrong-queue", checks, "A Send on queue 1 gets Terminate 0/2/6 or 1/2/1", faults,
         send_on_wrong_queue},
        {"rdmap.tagged-send", checks, "A tagged Send gets a Terminate", faults, tagged_send},
        {"rdmap.unasked-response", checks, "A Read Response with no Read gets a Terminate", faults,
         unasked_response},
        {"rdmap.read-bad-stag", checks, "A Read of an unknown STag gets Terminate 0/1/0", faults,
         read_bad_stag},
        {"rdmap.read-below-base", checks, "A Read that begins a byte early gets Terminate 0/1/1", faults,
         read_below_base},
        {"rdmap.read-past-end", checks, "A Read that ends a byte late gets Terminate 0/1/1", faults,
         read_past_end},
        {"rdmap.read-wraps", checks, "A Read whose offset wraps gets Terminate 0/1/4 or 0/1/1", faults,
         read_wraps},
        {"rdmap.read-no-rights", "RFC 5040 §8.1.1 MUST", "A Read of write-only memory gets Terminate 0/1/2",
         target | faults, read_no_rights},
        {"rdmap.read-other-pd", checks, "A Read of another PD gets Terminate 0/1/3 or 0/1/0", target | faults,
         read_other_pd},
        {"rdmap.invalidate", "RFC 5040 §5.3 MUST", "After a Send with Invalidate, its STag is refused",
         target | faults, invalidate},
        {"rdmap.invalidate-solicited", "RFC 5040 §5.3 MUST",
         "After a Send with Solicited Event and Invalidate, its STag is refused", target | faults,
         invalidate_solicited},
        {"rdmap.invalidate-bad-stag", checks,
         "Invalidating an unknown STag gets Terminate 0/1/9, 0/2/9 or 0/1/0", faults, invalidate_bad_stag},
        {"rdmap.invalidate-other-pd", checks,
         "Invalidating in another PD gets Terminate 0/1/9, 0/2/9 or 0/1/3", target | faults,
         invalidate_other_pd},
        {"rdmap.terminate-format", "RFC 5040 §4.8 MUST",
         "A Terminate is the first message of queue 2, with no reserved bit set", faults, terminate_format},
        {"rdmap.terminate-quotes-header", "RFC 5040 §7.1 MUST",
         "A Terminate quotes the faulty segment's header", faults, terminate_quotes_header},
        {"rdmap.terminate-quotes-read", "RFC 5040 §7.1 MUST", "A Terminate quotes a faulty Read Request",
         faults, terminate_quotes_read},
        {"rdmap.terminate-names-first", "RFC 5040 §7.1 MUST", "Of two faults, a Terminate names the first",
         faults, terminate_names_first},
        {"rdmap.terminate-is-last", "RFC 5040 §5.4 MUST", "Nothing follows the peer's Terminate", faults,
         terminate_is_last},
        {"rdmap.terminate-received", "RFC 5040 §5.4 MUST",
         "Our Terminate ends the stream, and is not answered", faults, terminate_received},
    };
}

}  // namespace weft::probe
