// The interface that every transport gives the engine: reliable byte streams and datagrams.
//
// Every call is made under the worker's lock, from any thread, except `Transport::wait`. Events are delivered
// only from inside `poll` and `dispatch`. A handler may call anything here, and may drop any handle, even
// the one that the event is about. No event arrives for a handle that has been dropped.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/base/interface.hpp"
#include "core/base/result.hpp"
#include "core/base/time.hpp"
#include "core/network/address.hpp"
#include "core/network/frame_batch.hpp"
#include "core/queues/counters.hpp"
#include "core/settings/settings.hpp"

namespace weft::transport {

// The transport owns its objects. Dropping a handle asks it to close one, which may take a while.
class Resource : public Interface {
public:
    virtual void release() = 0;
};

struct Release {
    void operator()(Resource* resource) const { resource->release(); }
};

template <typename T>
using Handle = std::unique_ptr<T, Release>;

class StreamEvents : public Interface {
public:
    virtual void on_connected() = 0;
    // The bytes are lent for the length of the call, and may be cut anywhere. A peer on this host can change
    // them meanwhile, so each field must be read only once.
    virtual void on_received(ByteView bytes) = 0;
    // The stream is not `busy()`, and may have been.
    virtual void on_drained() = 0;
    // This is the last event. `std::errc{}` means that the peer closed in good order.
    virtual void on_closed(std::errc reason) = 0;
};

// Dropping a stream closes it in good order: what it has taken is still delivered, and what arrives is
// discarded, for as long as the peer's TCP answers.
class Stream : public Resource {
public:
    // The stream has come to the instance that it stays in. See `Transport::adopt`.
    virtual void settle() {}
    // Takes every frame, and releases the batch and all that it borrows before returning. What the network
    // has no room for is copied, and the stream is `busy()` until that has left. Not to be called while
    // busy. A failure is reported later, by `on_closed`, and the stream stays busy until then.
    virtual void send(const FrameBatch& frames) = 0;
    // Streams that share a ring are also busy while others have filled it.
    [[nodiscard]] virtual bool busy() const = 0;
    // This is false once all that the stream was given has left, even if it is busy.
    [[nodiscard]] virtual bool holds_unsent() const { return busy(); }
    // Closes our direction only, so input and `on_closed` still come. Not to be called while busy, and
    // nothing may be sent afterwards.
    virtual void shutdown() = 0;
    // Resets the connection. No event follows.
    virtual void abort() = 0;

    // Returns the payload size of a full segment, which may change during a connection.
    [[nodiscard]] virtual std::size_t mss() const = 0;
    [[nodiscard]] virtual Address local() const = 0;
    [[nodiscard]] virtual Address remote() const = 0;
    // Counts the segments that were sent again, which may take a system call.
    [[nodiscard]] virtual std::uint64_t retransmissions() const = 0;
    [[nodiscard]] virtual DataPath path() const { return DataPath::wire; }
    // It is false if nothing can see or damage the bytes. Once each end has heard the other, both agree.
    [[nodiscard]] virtual bool needs_crc() const { return true; }
};

class ListenerEvents : public Interface {
public:
    // Returns the handler of the new stream's events. To turn it away, drop it and return null.
    virtual StreamEvents* on_accepted(Handle<Stream> stream) = 0;
};

struct StreamOptions {
    std::uint8_t type_of_service = 0;
    bool ipv6_only = false;
    bool reuse_address = false;      // Others that ask for it too may bind the same address and port.
    bool segment_per_frame = false;  // Start every frame on a segment of its own, whatever that costs.
    std::chrono::milliseconds keepalive{0};  // An idle peer's host may be silent this long, or if 0 for ever.
};

// A reserved TCP port. Streams outlive the port that they came from.
class Port : public Resource {
public:
    [[nodiscard]] virtual Address local() const = 0;
    virtual Result<> listen(int backlog, const StreamOptions& options, ListenerEvents& events) = 0;
    // Lets others have the port's number until the next `connect`, which frees a descriptor.
    virtual void vacate() {}
    // This ends in `on_connected` or `on_closed`. It may be called again once the earlier stream is dropped.
    virtual Result<Handle<Stream>> connect(const Address& remote, const StreamOptions& options,
                                           StreamEvents& events) = 0;
};

class DatagramEvents : public Interface {
public:
    // The bytes are lent for the length of the call.
    virtual void on_datagram(const Address& from, ByteView bytes) = 0;
    // The network said that nobody listens where a datagram went. Not every transport can tell.
    virtual void on_unreachable() {}
};

// A bound UDP port.
class DatagramPort : public Resource {
public:
    [[nodiscard]] virtual Address local() const = 0;
    virtual Result<> send(const Address& to, ByteView bytes) = 0;
};

// What the other layers must know about a transport before it is opened.
struct Traits {
    bool has_multicast = true;
    bool is_divisible = true;        // Each worker can open an instance of its own for streams.
    bool closes_on_signals = false;  // No kernel would close its connections when a signal ends the process.
    unsigned polls_between_yields = 128;
};

class RoceEvents;
class RocePort;

// The threads that read a transport's input. provider/engine/progress_rule.hpp chooses them.
enum class Owner : std::uint8_t { background, poller, sleeper };

class Transport : public Interface {
public:
    // Returns the local address, with port 0, from which `remote` is reached.
    virtual Result<Address> source_for(const Address& remote) = 0;
    // Returns whether the next hop's link address is known. If not, it has been asked for.
    virtual Result<bool> find_neighbour(const Address& /*source*/, const Address& remote) {
        return source_for(remote).map([](const Address&) { return true; });
    }
    // In both, port 0 picks a free one.
    virtual Result<Handle<Port>> bind(const Address& local, const StreamOptions& options) = 0;
    virtual Result<Handle<DatagramPort>> bind_datagram(const Address& local, DatagramEvents& events) = 0;
    // Opens the port of roce_port.hpp, or logs why not. It may block while it waits for another process.
    virtual Result<Handle<RocePort>> bind_roce(const RoceSettings& settings, RoceEvents& events) = 0;
    // Returns the slot that the RoCE port has, or will have if the reservation stands. It opens no UDP port.
    virtual Result<std::uint8_t> reserve_roce_slot(const RoceSettings& settings) = 0;
    virtual void cancel_roce_reservation() {}

    // Delivers one slice of what is ready, without blocking. Returns whether there was anything.
    virtual bool poll() = 0;
    // The background thread alone calls these two, in turn. `dispatch` is a `poll` that overlooks nothing,
    // and also runs the transport's timers. `wait` is called without the lock, and may return early.
    virtual bool dispatch() = 0;
    virtual void wait() = 0;
    // Ends the current or next `wait` by that time. A `dispatch` that finds the time past forgets it.
    virtual void wake_at(Instant deadline) = 0;
    // Nothing needs the background thread before this time any more.
    virtual void postpone_wake(Instant /*deadline*/) {}
    // Input ends a `wait` only while the owner is the background thread.
    virtual void set_owner(Owner owner) = 0;
    // Returns a descriptor that is readable while `poll` has work, or -1 if there is none.
    [[nodiscard]] virtual int descriptor() const { return -1; }

    // These take over one stream, or all the objects, of another instance. See `Traits::is_divisible`.
    virtual void adopt(Stream& /*stream*/) {}
    virtual void absorb(Transport& /*other*/) {}

    // Appends what this transport counts.
    virtual void count(NamedCounts& /*counts*/) const {}

    // Returns how many bytes were accepted but could be lost if the process ended now. It allocates nothing.
    [[nodiscard]] virtual std::uint64_t undelivered() const = 0;

    // The process is exiting. Does what a kernel would go on to do for its sockets: closes every stream, and
    // blocks while the peers acknowledge that, for at most `timeout`. Delivers no event, now or later.
    virtual void finish(Duration /*timeout*/) {}

    // In a forked child: lets go of the parent's descriptors and devices without touching the network.
    // Handles stay safe to use and to drop, but do nothing. The transport is never destroyed afterwards.
    virtual void abandon() = 0;
};

}  // namespace weft::transport
