// The checks that DDP makes before it places a segment, and their Terminates (RFC 5041 §7).
//
// Where one segment breaks two rules at once, either rule's code passes.
#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

using target::Memory;

void write_to(Peer& peer, const Region& region, std::uint64_t offset, std::initializer_list<Fault> faults) {
    peer.send(region.write_at(offset), fresh_text(16));
    peer.expect_terminate(faults);
}

void write_bad_stag(Trial& trial) {
    Peer& peer = trial.ready();
    write_to(peer, peer.memory().with_unknown_stag(), 0, {Fault::tagged_invalid_stag});
}

void write_below_base(Trial& trial) {
    Peer& peer = trial.ready();
    write_to(peer, peer.memory(), -1ULL, {Fault::tagged_bounds});
}

void write_past_end(Trial& trial) {
    Peer& peer = trial.ready();
    write_to(peer, peer.memory(), rping_size - 15, {Fault::tagged_bounds});
}

void write_far_away(Trial& trial) {
    // The low 32 bits of the offset are in bounds.
    Peer& peer = trial.ready();
    write_to(peer, peer.memory(), 1ULL << 32, {Fault::tagged_bounds});
}

void write_wraps(Trial& trial) {
    Peer& peer = trial.ready();
    write_to(peer, {peer.memory().stag}, -8ULL, {Fault::tagged_offset_wraps, Fault::tagged_bounds});
}

void write_no_rights(Trial& trial) {
    // DDP has no code of its own for this.
    Peer& peer = trial.ready();
    write_to(peer, peer.memory(Memory::read_only), 0,
             {Fault::protection_access_rights, Fault::tagged_invalid_stag});
}

void write_other_pd(Trial& trial) {
    Peer& peer = trial.ready();
    write_to(peer, peer.memory(Memory::other_pd), 0,
             {Fault::tagged_stag_not_associated, Fault::tagged_invalid_stag});
}

void write_revoked(Trial& trial) {
    Peer& peer = trial.ready();
    write_to(peer, peer.memory(Memory::revoked), 0, {Fault::tagged_invalid_stag});
}

void refused_write_not_placed(Trial& trial) {
    constexpr std::uint64_t offset = rping_size - 8;
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(8);
    prepare([&] {
        peer.send(peer.memory().write_at(offset), text);
        peer.expect_contents(peer.memory(), offset, text);
    });
    peer.send(peer.memory().write_at(offset), fresh_text(16));
    peer.hear();
    Peer& again = trial.ready();
    require(again.read(again.memory(), offset, 8).body == text, "the part that was in bounds was placed");
}

void tagged_version(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.memory().write_at(0);
    header.ddp_version = 2;
    peer.send(header, fresh_text(16));
    peer.expect_terminate({Fault::tagged_invalid_version});
}

template <typename Change>
void bad_send(Trial& trial, Change change, std::initializer_list<Fault> faults) {
    Peer& peer = trial.ready();
    Header header = peer.untagged(Opcode::send);
    change(header);
    peer.link().send(peer.frame(header, peer.greeting()));
    peer.expect_terminate(faults);
}

rdmap::Msn shifted(rdmap::Msn msn, int by) { return rdmap::Msn{static_cast<std::uint32_t>(msn) + by}; }

void untagged_version(Trial& trial) {
    bad_send(trial, [](Header& header) { header.ddp_version = 2; }, {Fault::untagged_invalid_version});
}

void bad_queue(Trial& trial) {
    bad_send(trial, [](Header& header) { header.queue = rdmap::Queue{9}; }, {Fault::invalid_queue});
}

void msn_ahead(Trial& trial) {
    bad_send(trial, [](Header& header) { header.msn = shifted(header.msn, 100'000); },
             {Fault::invalid_msn, Fault::no_buffer});
}

void msn_behind(Trial& trial) {
    bad_send(trial, [](Header& header) { header.msn = shifted(header.msn, -1); },
             {Fault::invalid_msn, Fault::no_buffer});
}

void bad_offset(Trial& trial) {
    bad_send(trial, [](Header& header) { header.message_offset = 1'000'000; },
             {Fault::invalid_offset, Fault::message_too_long});
}

void request_msn(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.untagged(Opcode::read_request);
    header.msn = shifted(header.msn, 100'000);
    peer.send(header,
              rdmap::ReadRequest{own_stag, own_offset, 8, peer.memory().stag, peer.memory().base}.emit());
    peer.expect_terminate({Fault::invalid_msn, Fault::no_buffer});
}

void send_too_long(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(peer.untagged(Opcode::send), fresh_text(peer.receive_size() + 1), 999);
    peer.expect_terminate({Fault::message_too_long});
}

void no_buffer(Trial& trial) {
    Peer& peer = trial.connect(target::Script::no_receives);
    peer.send(peer.untagged(Opcode::send), peer.greeting());
    peer.expect_terminate({Fault::no_buffer, Fault::invalid_msn});
}

void response_bad_stag(Trial& trial) {
    Peer& peer = trial.ready();
    prepare([&] { peer.solicit_read(32); });
    Header header = peer.memory().with_unknown_stag().write_at(0);
    header.opcode = Opcode::read_response;
    peer.send(header, fresh_text(32));
    peer.expect_terminate({Fault::tagged_invalid_stag});
}

void response_past_end(Trial& trial) {
    Peer& peer = trial.ready();
    prepare([&] { peer.solicit_read(32); });
    Header header = peer.memory().write_at(rping_size - 31);
    header.opcode = Opcode::read_response;
    peer.send(header, fresh_text(32));
    peer.expect_terminate({Fault::tagged_bounds});
}

void short_header(Trial& trial) {
    Peer& peer = trial.ready();
    Bytes ulpdu = ulpdu_of(peer.memory().write_at(0), {});
    ulpdu.resize(10);
    peer.link().send(peer.frame(ulpdu));
    peer.hear_objection();  // No code is assigned to this.
}

void drops_after_error(Trial& trial) {
    Peer& peer = trial.ready();
    Bytes fpdus = peer.frame(peer.memory().with_unknown_stag().write_at(0), fresh_text(16));
    append(fpdus, peer.frame_read(peer.memory(), 0, 8));
    peer.link().send(fpdus);
    peer.hear_objection();
}

}  // namespace

Cases ddp_fault_cases() {
    using enum Case::Need;
    constexpr std::string_view checks = "RFC 5041 §7.1 MUST";
    return {
        {"ddp.write-bad-stag", checks, "A Write to an unknown STag gets Terminate 1/1/0", faults,
         write_bad_stag},
        {"ddp.write-below-base", checks, "A Write that begins a byte early gets Terminate 1/1/1", faults,
         write_below_base},
        {"ddp.write-past-end", checks, "A Write that ends a byte late gets Terminate 1/1/1", faults,
         write_past_end},
        {"ddp.write-far-away", checks, "A Write 4 GiB beyond its buffer gets Terminate 1/1/1", faults,
         write_far_away},
        {"ddp.write-wraps", checks, "A Write whose offset wraps gets Terminate 1/1/3 or 1/1/1", faults,
         write_wraps},
        {"ddp.write-no-rights", checks, "A Write to read-only memory gets Terminate 0/1/2 or 1/1/0",
         target | faults, write_no_rights},
        {"ddp.write-other-pd", "RFC 5041 §8.3.1 MUST", "A Write to another PD gets Terminate 1/1/2 or 1/1/0",
         target | faults, write_other_pd},
        {"ddp.write-revoked", "RFC 5041 §8.3.1 MUST", "A Write to deregistered memory gets Terminate 1/1/0",
         target | faults, write_revoked},
        {"ddp.refused-write-not-placed", checks, "No byte of a segment that leaves its buffer is placed",
         target | faults, refused_write_not_placed},
        {"ddp.tagged-version", "RFC 5041 §7.2 MUST", "A tagged segment of DDP version 2 gets Terminate 1/1/4",
         faults, tagged_version},
        {"ddp.untagged-version", "RFC 5041 §7.2 MUST",
         "An untagged segment of DDP version 2 gets Terminate 1/2/6", faults, untagged_version},
        {"ddp.bad-queue", checks, "A Send on queue 9 gets Terminate 1/2/1", faults, bad_queue},
        {"ddp.msn-ahead", checks, "A Send with an MSN far ahead gets Terminate 1/2/3 or 1/2/2", faults,
         msn_ahead},
        {"ddp.msn-behind", checks, "A Send with a spent MSN gets Terminate 1/2/3 or 1/2/2", faults,
         msn_behind},
        {"ddp.bad-offset", checks, "A Send at an offset beyond its buffer gets Terminate 1/2/4 or 1/2/5",
         faults, bad_offset},
        {"ddp.request-msn", checks, "A Read Request with an MSN far ahead gets Terminate 1/2/3 or 1/2/2",
         faults, request_msn},
        {"ddp.send-too-long", checks, "A Send a byte longer than its buffer gets Terminate 1/2/5", faults,
         send_too_long},
        {"ddp.no-buffer", checks, "A Send with no receive posted gets Terminate 1/2/2 or 1/2/3",
         target | faults, no_buffer},
        {"ddp.response-bad-stag", checks, "A Read Response to an unknown STag gets Terminate 1/1/0",
         responder | faults, response_bad_stag},
        {"ddp.response-past-end", checks, "A Read Response that ends a byte late gets Terminate 1/1/1",
         responder | faults, response_past_end},
        {"ddp.short-header", "RFC 5040 §7.2 MUST", "A ULPDU shorter than a DDP header ends the stream",
         faults, short_header},
        {"ddp.drops-after-error", checks, "A Read that follows a faulty segment is not served", faults,
         drops_after_error},
    };
}

}  // namespace weft::probe
