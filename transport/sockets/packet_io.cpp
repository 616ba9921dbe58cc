#include "transport/sockets/packet_io.hpp"

#include <linux/sockios.h>
#include <linux/udp.h>
#include <sys/ioctl.h>

#include "transport/sockets/socket_calls.hpp"

namespace weft::transport::sockets {
namespace {

constexpr unsigned heavy_read = 4096;
constexpr int ipv6_multicast_all = 29;  // glibc 2.28 lacks IPV6_MULTICAST_ALL.
// The kernel doubles this size. A longer queue would delay every QP, and the interface would drop from it.
constexpr int usual_send_buffer_size = 128 << 10;
constexpr int tries_per_gso_batch = 8;

bool has_queued_packets(int fd) {
    int bytes = 0;
    return sys::call(SYS_ioctl, fd, SIOCOUTQ, &bytes) && bytes != 0;
}

template <typename T>
T value_of(const cmsghdr& header) {
    T value{};
    std::memcpy(&value, CMSG_DATA(&header), sizeof value);
    return value;
}

void take_control(const cmsghdr& header, PacketReader::Read& read) {
    const auto is = [&](int level, int type) {
        return header.cmsg_level == level && header.cmsg_type == type;
    };
    Path& path = read.path;
    if (is(IPPROTO_UDP, UDP_GRO)) {
        read.packet_size = static_cast<std::size_t>(value_of<int>(header));
    } else if (is(IPPROTO_IPV6, IPV6_PKTINFO)) {
        path.destination = Address::from_sockaddr({.sin6_family = AF_INET6,
                                                   .sin6_addr = value_of<in6_pktinfo>(header).ipi6_addr})
                               .unmapped();
        path.destination.scope = path.source.scope;
    } else if (is(IPPROTO_IP, IP_PKTINFO)) {
        const in_addr address = value_of<in_pktinfo>(header).ipi_addr;
        path.destination.family = Address::Family::ipv4;
        std::memcpy(path.destination.ip.data(), &address, sizeof address);
    } else if (is(IPPROTO_IP, IP_TOS)) {
        path.traffic_class = value_of<std::uint8_t>(header);
    } else if (is(IPPROTO_IPV6, IPV6_TCLASS)) {
        path.traffic_class = static_cast<std::uint8_t>(value_of<int>(header));
    } else if (is(IPPROTO_IP, IP_TTL) || is(IPPROTO_IPV6, IPV6_HOPLIMIT)) {
        path.hop_limit = static_cast<std::uint8_t>(value_of<int>(header));
    }
}

template <typename T>
void add_control(msghdr& message, int level, int type, const T& value) {
    auto* header =
        reinterpret_cast<cmsghdr*>(static_cast<std::byte*>(message.msg_control) + message.msg_controllen);
    *header = {.cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type};
    std::memcpy(CMSG_DATA(header), &value, sizeof value);
    message.msg_controllen += CMSG_SPACE(sizeof value);
}

void describe(const PacketBatch::GsoBatch& gso_batch, MessageParts& parts, msghdr& message) {
    const Path& path = gso_batch.path;
    parts.peer = path.destination.to_sockaddr();
    parts.body = {gso_batch.bytes.data(), gso_batch.bytes.size()};
    message = {.msg_name = &parts.peer,
               .msg_namelen = path.destination.sockaddr_size(),
               .msg_iov = &parts.body,
               .msg_iovlen = 1,
               .msg_control = parts.control.data()};
    // The ICRC covers the source address, so the kernel must not choose it.
    if (path.destination.family == Address::Family::ipv4) {
        in_pktinfo source{};
        std::memcpy(&source.ipi_spec_dst, path.source.ip.data(), sizeof source.ipi_spec_dst);
        add_control(message, IPPROTO_IP, IP_PKTINFO, source);
        add_control(message, IPPROTO_IP, IP_TOS, int{path.traffic_class});
        add_control(message, IPPROTO_IP, IP_TTL, int{path.hop_limit});
    } else {
        add_control(message, IPPROTO_IPV6, IPV6_PKTINFO,
                    in6_pktinfo{path.source.to_sockaddr().sin6_addr, path.destination.scope});
        add_control(message, IPPROTO_IPV6, IPV6_TCLASS, int{path.traffic_class});
        add_control(message, IPPROTO_IPV6, IPV6_HOPLIMIT, int{path.hop_limit});
    }
    if (gso_batch.length > 1) add_control(message, IPPROTO_UDP, UDP_SEGMENT, gso_batch.packet_size);
}

std::size_t receive(int fd, std::span<mmsghdr> messages) {
    if (messages.size() > 1) {
        const auto count = sys::call(SYS_recvmmsg, fd, messages.data(), messages.size(), 0, nullptr);
        return static_cast<std::size_t>(count.value_or(0));
    }
    const auto size = sys::call(SYS_recvmsg, fd, &messages[0].msg_hdr, 0);
    messages[0].msg_len = static_cast<unsigned>(size.value_or(0));
    return size ? 1 : 0;
}

}  // namespace

Result<> PacketReader::prepare(int fd) {
    WEFT_TRY(set_option(fd, SOL_SOCKET, SO_RCVBUF, packet_buffer_size));
    WEFT_TRY(set_option(fd, IPPROTO_IP, IP_RECVTOS, 1));
    WEFT_TRY(set_option(fd, IPPROTO_IP, IP_RECVTTL, 1));
    WEFT_TRY(set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0));  // The socket gets only its own groups.
    (void)set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
    if (get_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET) return set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);

    for (const int name : {IPV6_RECVPKTINFO, IPV6_RECVTCLASS, IPV6_RECVHOPLIMIT}) {
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, name, 1));
    }
    WEFT_TRY(set_option(fd, IPPROTO_IPV6, ipv6_multicast_all, 0));
    // Cards and rxe send no UDP checksum, since the ICRC does its work.
    return set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
}

std::span<const PacketReader::Read> PacketReader::read(int fd, std::uint16_t port) {
    // A read of several datagrams ends with one try in vain, which would slow an exchange of small messages.
    const std::size_t wanted = wanted_;
    std::array<mmsghdr, max_reads> messages;  // Only the entries in use are filled in.
    for (std::size_t i = 0; i < wanted; ++i) {
        MessageParts& parts = parts_.at(i);
        parts.body = {buffers_->at(i).data(), buffers_->at(i).size()};
        messages.at(i).msg_hdr = {.msg_name = &parts.peer,
                                  .msg_namelen = sizeof parts.peer,
                                  .msg_iov = &parts.body,
                                  .msg_iovlen = 1,
                                  .msg_control = parts.control.data(),
                                  .msg_controllen = parts.control.size()};
    }
    const std::size_t count = receive(fd, std::span{messages}.first(wanted));
    const bool is_heavy = count > 1 || (count == 1 && (had_input_ || messages[0].msg_len > heavy_read));
    had_input_ = count != 0;
    wanted_ = is_heavy ? max_reads : 1;
    for (std::size_t i = 0; i < count; ++i) {
        msghdr& message = messages.at(i).msg_hdr;
        const ByteView bytes = std::span{buffers_->at(i)}.first(messages.at(i).msg_len);
        Read& read =
            reads_.at(i) = {{Address::from_sockaddr(parts_.at(i).peer).unmapped()}, bytes, bytes.size()};
        for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
             header = CMSG_NXTHDR(&message, header)) {
            take_control(*header, read);
        }
        read.path.destination.port = port;
    }
    return std::span{reads_}.first(count);
}

Result<> PacketWriter::prepare(int fd) {
    // RoCE packets are never fragmented. With this, Linux also numbers the packets of each send from 0.
    WEFT_TRY(set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO));
    // Without this, a packet that the interface's queue refuses counts as sent.
    WEFT_TRY(queue_icmp_errors(fd));
    if (get_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6)
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO));
    return set_option(fd, SOL_SOCKET, SO_SNDBUF, usual_send_buffer_size);
}

void PacketWriter::use_reserve(int fd, bool use) {
    (void)set_option(fd, SOL_SOCKET, SO_SNDBUF, use ? packet_buffer_size : usual_send_buffer_size);
}

Result<std::size_t> PacketWriter::write(int fd, std::span<const PacketBatch::GsoBatch> gso_batches) {
    gso_batches = gso_batches.first(std::min(gso_batches.size(), messages_.size()));
    for (std::size_t i = 0; i < gso_batches.size(); ++i)
        describe(gso_batches[i], parts_.at(i), messages_.at(i).msg_hdr);
    for (int tries = 1;; ++tries) {
        const auto sent = sys::call(SYS_sendmmsg, fd, messages_.data(), gso_batches.size(), 0);
        if (sent) return static_cast<std::size_t>(*sent);
        // An interface that refuses a packet while it holds none of ours may refuse it for good.
        if (would_block(sent.error()) ||
            (sent.error() == std::errc::no_buffer_space && has_queued_packets(fd)))
            return failure(std::errc::resource_unavailable_try_again);
        // The error may be the ICMP answer to an earlier packet, which was for another peer.
        if (tries == tries_per_gso_batch) return failure(sent.error());
    }
}

}  // namespace weft::transport::sockets
