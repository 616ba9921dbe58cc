// Atomics and Immediate Data (RFC 7306). Both are optional.
#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

using rdmap::AtomicRequest;
using target::Memory;

constexpr std::uint32_t identifier = 0x0a70'0001;

// Returns the word's value before the operation.
std::uint64_t perform(Peer& peer, const AtomicOperation& operation) {
    const Region word = peer.memory(Memory::atomic);
    peer.send(peer.untagged(Opcode::atomic_request),
              AtomicRequest{identifier, word.stag, word.base, operation}.emit());
    const auto response = rdmap::AtomicResponse::parse(peer.expect(Opcode::atomic_response).body);
    require(response.has_value(), "the Atomic Response does not have 12 bytes");
    require(response->identifier == identifier, "the Atomic Response has identifier {:#x}",
            response->identifier);
    return response->original;
}

// The target zeroes the word for each connection. Only atomics touch it, so its byte order does not matter.
void expect_effect(Trial& trial, std::uint64_t before, const AtomicOperation& operation,
                   std::uint64_t after) {
    Peer& peer = trial.ready();
    perform(peer, AtomicOperation::fetch_add(before));
    const std::uint64_t returned = perform(peer, operation);
    require(returned == before, "the word held {:#x}, but {:#x} was returned", before, returned);
    const std::uint64_t found = perform(peer, AtomicOperation::fetch_add(0));
    require(found == after, "the word went from {:#x} to {:#x}, not to {:#x}", before, found, after);
}

void fetch_add(Trial& trial) {
    expect_effect(trial, 0x1'ffff'ffff, AtomicOperation::fetch_add(2), 0x2'0000'0001);
}

void masked_add(Trial& trial) {
    expect_effect(trial, 0x1'ffff'ffff, {.operand = 0x1'0000'0002, .mask = 0x8000'0000}, 0x2'0000'0001);
}

void compare_swap(Trial& trial) {
    expect_effect(trial, 7, AtomicOperation::compare_swap(7, 1ULL << 63), 1ULL << 63);
}
void compare_mismatch(Trial& trial) { expect_effect(trial, 7, AtomicOperation::compare_swap(8, 9), 7); }

void masked_swap(Trial& trial) {
    expect_effect(
        trial, 0x1234,
        {.is_swap = true, .operand = 0xabcd, .mask = 0xff00, .compare = 0xff34, .compare_mask = 0xff},
        0xab34);
}

void bad_atomic(Peer& peer, ByteView request, std::initializer_list<Fault> faults) {
    peer.send(peer.untagged(Opcode::atomic_request), request);
    peer.expect_terminate(faults);
}

void unaligned(Trial& trial) {
    Peer& peer = trial.ready();
    const Region word = peer.memory(Memory::atomic);
    bad_atomic(peer, AtomicRequest{identifier, word.stag, word.base + 4}.emit(),
               {Fault::stream_catastrophic});
}

void no_rights(Trial& trial) {
    Peer& peer = trial.ready();
    peer.memory(Memory::atomic);
    const Region region = peer.memory(Memory::read_only);
    bad_atomic(peer, AtomicRequest{identifier, region.stag, region.base}.emit(),
               {Fault::protection_access_rights});
}

void bad_code(Trial& trial) {
    Peer& peer = trial.ready();
    const Region word = peer.memory(Memory::atomic);
    auto request = AtomicRequest{identifier, word.stag, word.base}.emit();
    store_be<std::uint32_t>(request, 0, 0xf);
    bad_atomic(peer, request, {});
}

// The target answers with a Send of the four bytes that verbs shows it.
void expect_immediate(Peer& peer, Opcode opcode) {
    constexpr std::uint32_t value = 0x0102'0304;
    peer.send(peer.memory().write_at(0), fresh_text(8));
    peer.send(peer.untagged(opcode), rdmap::ImmediateData{value}.emit());
    const auto answer = peer.hear();
    require_support(answer ? answer->header.opcode != Opcode::terminate : !peer.link().peer_closed(),
                    "the peer does not take Immediate Data");
    if (!answer) peer.fail_for_lack_of("a sign of the Immediate Data");
    require(answer->body.size() == 4 && load_be<std::uint32_t>(answer->body, 0) == value,
            "the application did not get the value that was sent");
}

void immediate(Trial& trial) { expect_immediate(trial.ready(), Opcode::immediate); }
void immediate_solicited(Trial& trial) { expect_immediate(trial.ready(), Opcode::immediate_solicited); }

void immediate_size(Trial& trial) {
    Peer& peer = trial.ready();
    prepare([&] { expect_immediate(peer, Opcode::immediate); });
    peer.send(peer.untagged(Opcode::immediate), fresh_text(4));
    peer.expect_terminate();
}

}  // namespace

Cases extension_cases() {
    using enum Case::Need;
    return {
        {"atomic.fetch-add", "RFC 7306 §5.1.1 MUST", "FetchAdd adds, and returns the old value", target,
         fetch_add},
        {"atomic.masked-add", "RFC 7306 §5.1.1 MUST", "No carry crosses a bit of the Add Mask", target,
         masked_add},
        {"atomic.compare-swap", "RFC 7306 §5.1.2 MUST", "CmpSwap swaps on a match", target, compare_swap},
        {"atomic.compare-mismatch", "RFC 7306 §5.1.2 MUST", "CmpSwap changes nothing without a match", target,
         compare_mismatch},
        {"atomic.masked-swap", "RFC 7306 §5.1.2 MUST", "CmpSwap heeds both of its masks", target,
         masked_swap},
        {"atomic.unaligned", "RFC 7306 §8.2 MUST", "An unaligned atomic gets Terminate 0/2/7",
         target | faults, unaligned},
        {"atomic.no-rights", "RFC 7306 §8.1 MUST", "An atomic on read-only memory gets Terminate 0/1/2",
         target | faults, no_rights},
        {"atomic.bad-code", "RFC 7306 §5.2.1 MUST", "An unknown atomic operation gets a Terminate",
         target | faults, bad_code},
        {"immediate.delivered", "RFC 7306 §6.3 MUST", "Immediate Data is delivered", target, immediate},
        {"immediate.solicited", "RFC 7306 §6.3 MUST", "Immediate Data with Solicited Event is delivered",
         target, immediate_solicited},
        {"immediate.wrong-size", "RFC 7306 §6.3 MUST", "Immediate Data of 4 bytes gets a Terminate",
         target | faults, immediate_size},
    };
}

}  // namespace weft::probe
