// Shares one UDP port between the processes of one user, with no daemon.
//
// The port is a SO_REUSEPORT group with a fixed number of sockets, and a classic BPF program picks one by its
// position. Closing a socket would move another into its position, so every member keeps all of them open,
// and reads only its own. A newcomer gets them from any member, over a Unix socket with an abstract name.
// That name is also the member's claim to its number, and the kernel frees it however the process ends.
#pragma once

#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/system.hpp"
#include "core/settings/settings.hpp"

namespace weft::transport::sockets {

struct PortGroup {
    // The first is read by every member, and gets the connection requests. Then one for each member.
    std::vector<sys::Descriptor> sockets;
    sys::Descriptor lock_file;  // Its locks are the members' claims, and its content is their table.
    std::uint64_t secret = 0;   // Known only to members.

    std::uint8_t slot = 0;
    sys::Descriptor rendezvous;  // Where newcomers ask.

    // Joins the group, or founds it. Says in the log why not.
    static Result<PortGroup> enter(const RoceSettings& settings);
    // Serves one newcomer who waits at the rendezvous. Gives EAGAIN if there is none.
    [[nodiscard]] Result<> admit(int rendezvous_fd) const;
};

// The socket of the group that a UDP payload belongs to, as the BPF program decides it.
std::uint8_t slot_for(ByteView packet);

}  // namespace weft::transport::sockets
