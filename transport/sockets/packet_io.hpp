// Reads and writes many datagrams in one system call, each with its own addresses and header fields.
#pragma once

#include <sys/socket.h>

#include "core/base/result.hpp"
#include "core/network/packet_batch.hpp"

namespace weft::transport::sockets {

// Sockets ask for this much each way. The kernel grants at most net.core.rmem_max and wmem_max.
inline constexpr int packet_buffer_size = 4 << 20;

struct MessageParts {
    sockaddr_in6 peer{};
    iovec body{};
    alignas(cmsghdr) std::array<std::byte, 160> control{};
};

class PacketReader {
public:
    static constexpr std::size_t max_reads = 8;

    // One read. With GRO it holds several packets of `packet_size` bytes, of which the last may be shorter.
    struct Read {
        Path path;
        ByteView bytes;
        std::size_t packet_size = 0;
    };

    // Asks for the addresses and header fields of each datagram, and for room to queue many.
    static Result<> prepare(int fd);

    // Reads from a socket that is bound to `port`, but maybe not all. The result lasts until the next call.
    std::span<const Read> read(int fd, std::uint16_t port);

private:
    using Buffers = std::array<std::array<std::byte, std::size_t{64} * 1024>, max_reads>;

    std::unique_ptr<Buffers> buffers_ = std::make_unique_for_overwrite<Buffers>();
    std::array<MessageParts, max_reads> parts_;
    std::array<Read, max_reads> reads_;
    std::size_t wanted_ = 1;
    bool had_input_ = false;
};

class PacketWriter {
public:
    // The socket must stay unconnected: a connected one gives its packets IPv4 IDs that we cannot know.
    static Result<> prepare(int fd);

    // Lets the socket queue all that the kernel allows, or only the usual amount again.
    static void use_reserve(int fd, bool use);

    // Sends from the start of `gso_batches`, and returns how many left, or why the first did not. EAGAIN
    // means that the link will have room for it later.
    Result<std::size_t> write(int fd, std::span<const PacketBatch::GsoBatch> gso_batches);

private:
    std::array<MessageParts, PacketBatch::max_gso_batches> parts_;
    std::array<mmsghdr, PacketBatch::max_gso_batches> messages_{};
};

}  // namespace weft::transport::sockets
