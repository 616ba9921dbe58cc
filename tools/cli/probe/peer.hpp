// The program at the far end: rping's server or client, or the target, which extends rping's server.
//
// rping's client advertises a source in a Send of 16 bytes. The server Reads it and answers with a Send. The
// client advertises a sink, and the server Writes the text back and answers again.
#pragma once

#include "tools/cli/probe/session.hpp"

namespace weft::probe {

inline constexpr std::uint32_t rping_size = 65'535;  // The largest that -S takes.
inline constexpr STag own_stag{0x5eed'0a01};
inline constexpr Iova own_offset{0x0123'4567'89ab'0000};

struct Region {
    STag stag{};
    Iova base{};
    std::uint32_t length = 0;

    [[nodiscard]] Header write_at(std::uint64_t offset) const {
        return Header::for_tagged(Opcode::write, stag, base + offset);
    }
    // The same index under another key could be a neighbour's, so the index is changed too.
    [[nodiscard]] Region with_unknown_stag() const {
        return {STag{number(stag) ^ 0x005a'5a5a}, base, length};
    }
};

// What target.c has in common with the probe.
namespace target {

enum class Script : std::uint8_t { usual, reject, no_receives, speak_first, many_reads };
enum class Memory : std::uint8_t { open, read_only, write_only, other_pd, revoked, invalidatable, atomic };

inline constexpr std::uint32_t receive_size = 20'000;
inline constexpr std::size_t many_reads = 4;

Bytes private_data_for(Script script);
bool sent(const SetupFrame& reply);
// Whether the reply says that exactly these bytes reached the target.
bool received(const SetupFrame& reply, ByteView private_data);

}  // namespace target

// The text is never the same twice, so that stale memory cannot pass for a transfer. Only the last byte is
// zero.
Bytes fresh_text(std::size_t size);

void expect_fault(const Message& terminate, std::initializer_list<Fault> acceptable);

class Peer : public Session {
public:
    using Session::Session;

    // Plays rping until the peer's memory is known, and the peer waits for the first Send of a round.
    void meet();
    // Ends a case in which only the set-up frames matter. A connection must not end before the responder has
    // taken its RTR: with siw, Linux 6.12 then hits a BUG in the kernel.
    void wind_up();
    // This region is open to Reads and Writes.
    [[nodiscard]] const Region& memory() const { return memory_; }
    // Ends the case as unsupported if the target could not make this one.
    Region memory(target::Memory which);
    std::uint32_t receive_size();

    // The body of a Send that opens a round, and the wait for the sign that it was delivered.
    Bytes greeting(std::uint32_t size = 32) const;
    Message expect_greeted(std::uint32_t size = 32);
    // Opens a round with a server, and returns the Read with which it answers.
    rdmap::ReadRequest solicit_read(std::uint32_t size);
    // Answers a server's Read, and plays the round out. Returns its Write and its two Sends.
    std::vector<Message> finish_round(const rdmap::ReadRequest& read, std::size_t piece = 0);
    // Returns every message that the peer sent in the round.
    std::vector<Message> play_round();

    Bytes frame_read(const Region& region, std::uint64_t offset, std::uint32_t size, Iova sink = own_offset);
    Message read(const Region& region, std::uint64_t offset, std::uint32_t size);
    void expect_contents(const Region& region, std::uint64_t offset, ByteView expected);
    void expect_alive() { read(memory_, 0, 8); }

    // Returns the peer's answer to a message that it must not accept, or nothing if it closes or stays
    // silent. Fails if the peer carries on.
    std::optional<Message> hear_objection();
    // If no faults are listed, any Terminate will do.
    Message expect_terminate(std::initializer_list<Fault> acceptable = {});

private:
    Region memory_;
};

}  // namespace weft::probe
