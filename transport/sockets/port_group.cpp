#include "transport/sockets/port_group.hpp"

#include <linux/filter.h>
#include <poll.h>
#include <sys/mman.h>

#include "core/base/random.hpp"
#include "core/base/time.hpp"
#include "core/settings/refusal.hpp"
#include "transport/sockets/packet_io.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/unix_calls.hpp"

namespace weft::transport::sockets {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_descriptors = 253;  // Linux's SCM_MAX_FD limits one message to this.
constexpr unsigned most_slots = 250;

// Where a RoCEv2 packet names its receiver. Those to QP 1 carry a management datagram from byte 20 on.
constexpr std::uint32_t qp_word = 4;
constexpr std::uint32_t message_type = 36;
constexpr std::uint32_t first_id = 44;
constexpr std::uint32_t second_id = 48;
constexpr std::uint32_t connect_request = 0x10;
constexpr std::uint32_t lookup_request = 0x17;
constexpr std::uint32_t lookup_reply = 0x18;

// A load beyond the packet's end gives 0.
constexpr auto steering = std::to_array<sock_filter>({
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, qp_word),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xff'ffff),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 2, 0),
    BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 16),
    BPF_STMT(BPF_RET | BPF_A, 0),
    BPF_STMT(BPF_LD | BPF_H | BPF_ABS, message_type),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, connect_request, 6, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, lookup_request, 5, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, lookup_reply, 2, 0),
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, second_id),
    BPF_STMT(BPF_RET | BPF_A, 0),
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, first_id),
    BPF_STMT(BPF_RET | BPF_A, 0),
    BPF_STMT(BPF_RET | BPF_K, 0),
});

// Slot 0 belongs to no process. Whoever binds its rendezvous name may found the group.
std::string rendezvous_name(std::uint16_t port, unsigned slot) {
    return fmt::format("weft-roce-{}-{}-{}", geteuid(), port, slot);
}

// The message that gives a new process the secret, with the lock file and the sockets attached.
struct Handover {
    std::uint64_t secret = 0;
    iovec body{&secret, sizeof secret};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
    msghdr message{
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

Result<PortGroup> receive_group(int fd) {
    Handover handover;
    WEFT_TRY(sys::call(SYS_recvmsg, fd, &handover.message, MSG_CMSG_CLOEXEC));
    PortGroup group{.secret = handover.secret};
    const cmsghdr* header = CMSG_FIRSTHDR(&handover.message);
    const std::size_t count = header == nullptr ? 0 : (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (std::size_t i = 0; i < count; ++i) {
        int number = 0;
        std::memcpy(&number, CMSG_DATA(header) + i * sizeof number, sizeof number);
        (i == 0 ? group.lock_file : group.sockets.emplace_back()) = sys::renumbered(number);
    }
    if ((handover.message.msg_flags & MSG_CTRUNC) != 0) return failure(std::errc::too_many_files_open);
    if (group.sockets.empty()) return failure(std::errc::connection_reset);
    const auto local = local_address(group.sockets.front().get());
    if (!local) return failure(local.error());
    group.udp_port = local->port;
    return group;
}

// Gives ENOENT if no slot is taken. A holder may be stopped in a debugger, so each gets only a head start.
Result<PortGroup> ask_slots(std::uint16_t port, Instant deadline) {
    std::vector<sys::Descriptor> asked;
    for (unsigned slot = 1; slot <= most_slots || !asked.empty();) {
        if (slot <= most_slots) {
            const std::string name = rendezvous_name(port, slot++);
            auto rendezvous = open_unix_socket();
            if (!rendezvous && rendezvous.error() == std::errc::too_many_files_open)
                return failure(rendezvous.error());
            if (!rendezvous || !connect_to_our_user(rendezvous->get(), name)) continue;
            asked.push_back(std::move(*rendezvous));
        } else if (Clock::now() > deadline) {
            return failure(std::errc::timed_out);
        }
        std::vector<pollfd> watched;
        watched.reserve(asked.size());
        for (const sys::Descriptor& rendezvous : asked)
            watched.push_back({.fd = rendezvous.get(), .events = POLLIN});
        timespec head_start = sys::to_timespec(50ms);
        (void)sys::call(SYS_ppoll, watched.data(), watched.size(), &head_start, nullptr, 0);
        for (sys::Descriptor& rendezvous : asked) {
            auto group = receive_group(rendezvous.get());
            if (group || group.error() == std::errc::too_many_files_open) return group;
            if (!would_block(group.error())) rendezvous.close();
        }
        std::erase_if(asked, [](const sys::Descriptor& rendezvous) { return !rendezvous; });
    }
    return failure(std::errc::no_such_file_or_directory);
}

// Binding without SO_REUSEPORT fails while any socket of an earlier group is left, and would shift ours.
Result<std::uint16_t> free_udp_port(std::uint16_t wanted) {
    return open_dual_socket(wanted, false)
        .and_then([](const sys::Descriptor& socket) { return local_address(socket.get()); })
        .map([](const Address& local) { return local.port; });
}

// Only the same user can share a port, so the second try tells who holds it.
Result<std::uint16_t> choose_udp_port(std::uint16_t wanted) {
    const auto port = free_udp_port(wanted);
    if (port != failure(std::errc::address_in_use) || wanted != RoceSettings::well_known_port ||
        open_dual_socket(wanted, true))
        return port;
    log::warn(
        "UDP port {} is held by another user or program, or by the kernel's rxe, so this user's RoCE QPs "
        "reach "
        "only each other; for other hosts, set roce.udp_port to a free port at every peer",
        wanted);
    return free_udp_port(0);
}

Result<PortGroup> found_group(const RoceSettings& settings) {
    const auto port = choose_udp_port(static_cast<std::uint16_t>(settings.udp_port));
    if (!port) return failure(port.error());
    PortGroup group{.udp_port = *port};
    for (std::uint32_t i = 0; i <= settings.max_processes; ++i) {
        auto socket = open_dual_socket(*port, true);
        if (!socket) return failure(socket.error());
        WEFT_TRY(PacketReader::prepare(socket->get()));
        group.sockets.push_back(std::move(*socket));
    }
    auto instructions = steering;
    const sock_fprog program{instructions.size(), instructions.data()};
    WEFT_TRY(sys::call(SYS_setsockopt, group.sockets[0].get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
                       sizeof program));
    auto lock_file = sys::open_with(SYS_memfd_create, "weft-roce", MFD_CLOEXEC);
    if (!lock_file) return failure(lock_file.error());
    group.lock_file = std::move(*lock_file);
    WEFT_TRY(sys::fill_random(std::as_writable_bytes(std::span{&group.secret, 1})));
    return group;
}

// The search begins at `first`, and goes round.
Result<SlotReservation> reserve_slot(std::uint16_t port, unsigned first, unsigned slots) {
    auto socket = open_unix_socket();
    if (!socket) return failure(socket.error());
    for (unsigned i = 0; i < slots; ++i) {
        const auto slot = static_cast<std::uint8_t>((first - 1 + i) % slots + 1);
        const auto bound = bind_name(socket->get(), rendezvous_name(port, slot));
        if (bound) return SlotReservation{slot, std::move(*socket), geteuid()};
        if (bound.error() != std::errc::address_in_use) return failure(bound.error());
    }
    return failure(std::errc::no_buffer_space);
}

Result<PortGroup> take_number(PortGroup group, std::uint16_t port, SlotReservation& reservation) {
    const auto slots = static_cast<unsigned>(group.sockets.size() - 1);
    const bool stands = reservation.rendezvous && reservation.slot <= slots && reservation.user == geteuid();
    auto taken =
        stands ? std::move(reservation) : reserve_slot(port, std::max<unsigned>(reservation.slot, 1), slots);
    if (taken) {
        reservation = {taken->slot};
        group.slot = taken->slot;
        group.rendezvous = std::move(taken->rendezvous);
        WEFT_TRY(sys::call(SYS_listen, group.rendezvous.get(), SOMAXCONN));
        return group;
    }
    if (taken.error() != std::errc::no_buffer_space) return failure(taken.error());
    log::error(
        "roce.max_processes is {}, and that many processes use UDP port {} already; raise it for the "
        "first of them to start, or give unrelated ones another roce.udp_port",
        slots, port);
    return failure(std::errc::no_buffer_space);
}

// Gives EAGAIN while another process is founding the group.
Result<PortGroup> try_to_enter(const RoceSettings& settings, SlotReservation& reservation, Instant deadline) {
    const auto port = static_cast<std::uint16_t>(settings.udp_port);
    auto group = ask_slots(port, deadline);
    Result<sys::Descriptor> right_to_found;
    if (!group && group.error() == std::errc::no_such_file_or_directory) {
        right_to_found = listen_at(rendezvous_name(port, 0));
        if (!right_to_found) return failure(std::errc::resource_unavailable_try_again);
        group = found_group(settings);
    }
    return group ? take_number(std::move(*group), port, reservation) : std::move(group);
}

void explain(std::errc error, std::uint32_t port) {
    if (error == std::errc::address_in_use) {
        log::error(
            "UDP port {} is held by another user or by another program; set "
            "roce.udp_port to a free port, the same for every peer",
            port);
    } else if (error == std::errc::timed_out || would_block(error)) {
        log::error(
            "the weft processes that share UDP port {} do not answer; continue one if they are all "
            "stopped, or set roce.udp_port to another port",
            port);
    } else if (error == std::errc::too_many_files_open) {
        log::error(
            "sharing UDP port {} takes a descriptor for each of roce.max_processes; lower that, or "
            "raise `ulimit -n`",
            port);
    } else if (error != std::errc::no_buffer_space) {
        log::error("cannot open UDP port {} (roce.udp_port): {}", port, log::describe(error));
    }
}

}  // namespace

Result<SlotReservation> SlotReservation::make(const RoceSettings& settings) {
    return reserve_slot(static_cast<std::uint16_t>(settings.udp_port), 1, settings.max_processes);
}

Result<PortGroup> PortGroup::enter(const RoceSettings& settings, SlotReservation& reservation) {
    const Instant deadline = Clock::now() + 20s;
    // The port also seems taken for a moment while the last process leaves, or the first one arrives.
    for (int tries_left = 200;;) {
        auto group = try_to_enter(settings, reservation, deadline);
        if (group) return group;
        const bool may_pass =
            group.error() == std::errc::address_in_use ? --tries_left > 0 : would_block(group.error());
        if (!may_pass || Clock::now() > deadline) {
            explain(group.error(), settings.udp_port);
            return group;
        }
        sys::sleep_for(5ms);
    }
}

Result<> PortGroup::admit(int rendezvous_fd) const {
    const auto newcomer = accept_our_user(rendezvous_fd);
    if (!newcomer && newcomer.error() == std::errc::permission_denied) return {};
    if (!newcomer) return failure(newcomer.error());

    std::vector<int> numbers{lock_file.get()};
    for (const sys::Descriptor& socket : sockets) numbers.push_back(socket.get());
    const std::size_t size = numbers.size() * sizeof(int);
    Handover handover{.secret = secret};
    cmsghdr* header = CMSG_FIRSTHDR(&handover.message);
    *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), numbers.data(), size);
    handover.message.msg_controllen = CMSG_SPACE(size);
    // If this send fails, the new process asks again.
    (void)sys::call(SYS_sendmsg, newcomer->get(), &handover.message, MSG_NOSIGNAL);
    return {};
}

std::uint8_t slot_for(ByteView packet) {
    if (packet.size() < qp_word + 4) return 0;
    const std::uint32_t qp_number = load_be<std::uint32_t>(packet, qp_word) & 0xff'ffff;
    if (qp_number != 1) return static_cast<std::uint8_t>(qp_number >> 16);
    if (packet.size() <= second_id) return 0;
    const auto type = load_be<std::uint16_t>(packet, message_type);
    if (type == connect_request || type == lookup_request) return 0;
    return load_be<std::uint8_t>(packet, type == lookup_reply ? first_id : second_id);
}

}  // namespace weft::transport::sockets
