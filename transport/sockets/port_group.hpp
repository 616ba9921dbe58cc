// Shares one UDP port between the processes of one user, with no daemon.
//
// The port is a SO_REUSEPORT group with a fixed number of sockets, and a classic BPF program picks one by its
// position. Closing a socket would move another into its position, so every process keeps all of them open,
// and reads only its own. A new process gets them from any other, over a rendezvous socket: a Unix socket
// whose abstract name also reserves its holder's slot. The kernel frees the name however a process ends.
#pragma once

#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/system.hpp"
#include "core/settings/settings.hpp"

namespace weft::transport::sockets {

// A slot that a process has taken ahead of joining the group. A QP's number holds the slot, and must be
// given out before anyone knows whether the QP will speak RoCE.
struct SlotReservation {
    std::uint8_t slot = 0;
    sys::Descriptor rendezvous;  // It has its name, but does not listen. The group takes it over.
    uid_t user = 0;

    static Result<SlotReservation> make(const RoceSettings& settings);
};

struct PortGroup {
    // Every process reads the first socket, which gets the connection requests. Each slot has one more.
    std::vector<sys::Descriptor> sockets;
    sys::Descriptor lock_file;  // Its locks are the processes' claims, and its content is the `SlotTable`.
    std::uint64_t secret = 0;   // Only the processes of the group know it.
    std::uint16_t udp_port = 0;

    std::uint8_t slot = 0;
    sys::Descriptor rendezvous;  // New processes connect here to join.

    // Joins the group, or founds it. On failure, it logs why. `reservation` is left with the slot that it
    // got.
    static Result<PortGroup> enter(const RoceSettings& settings, SlotReservation& reservation);
    // Serves one process that waits at the rendezvous socket. Gives EAGAIN if there is none.
    [[nodiscard]] Result<> admit(int rendezvous_fd) const;
};

// Returns the slot whose socket a UDP payload belongs to, as the BPF program decides it.
std::uint8_t slot_for(ByteView packet);

}  // namespace weft::transport::sockets
