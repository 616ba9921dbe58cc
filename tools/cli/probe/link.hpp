// One TCP connection to the peer, with a time limit and a record of all that crossed it.
#pragma once

#include <vector>

#include "core/base/system.hpp"
#include "core/base/time.hpp"
#include "core/network/address.hpp"

namespace weft::probe {

using Bytes = std::vector<std::byte>;

inline void append(Bytes& to, ByteView more) { to.insert(to.end(), more.begin(), more.end()); }

struct Transcript {
    struct Entry {
        enum class Kind : std::uint8_t { data, fin, reset };

        std::chrono::system_clock::time_point time;
        bool outbound = false;
        Kind kind = Kind::data;
        Bytes bytes;
    };

    Address local;
    Address remote;
    bool we_connected = true;
    std::vector<Entry> entries;
};

// Returns whether the descriptor became ready in time.
bool wait_for(int descriptor, short events, Instant deadline);

class Link {
public:
    Link(sys::Descriptor socket, bool we_connected, Duration time_limit);

    // The bytes start a TCP segment of their own. If the peer has gone, the next `receive` says so.
    void send(ByteView bytes);
    // Sends the bytes in segments of `piece` bytes, with a pause after each.
    void trickle(ByteView bytes, std::size_t piece);
    // Appends to `to`, and returns false if the peer has closed or the time is up.
    bool receive(Bytes& to, Instant until = never);
    // Closes in good order, and gives the peer a moment to do the same.
    void close();

    [[nodiscard]] bool peer_closed() const { return peer_closed_; }
    [[nodiscard]] std::size_t mss() const;
    [[nodiscard]] const Transcript& transcript() const { return transcript_; }

private:
    void record(bool outbound, Transcript::Entry::Kind kind, ByteView bytes = {});

    sys::Descriptor socket_;
    Instant deadline_;
    Transcript transcript_;
    std::size_t received_ = 0;
    bool peer_closed_ = false;
    bool reset_ = false;
};

}  // namespace weft::probe
