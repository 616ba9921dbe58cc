// Finds the QP that a packet belongs to, which a transport does not know.
#pragma once

#include <map>
#include <unordered_map>

#include "core/queues/observer.hpp"
#include "core/queues/queue_pair.hpp"
#include "roce/packet.hpp"

namespace weft::provider {
struct Qp;
}

namespace weft::provider::tracing {

// An address in a form that can be ordered. On RoCE, the number is a QP's, and on TCP a port.
struct Endpoint {
    Endpoint(const Address& address, std::uint32_t within) : ip(address.mapped().ip), number(within) {}
    explicit Endpoint(const Address& address) : Endpoint(address, address.port) {}

    std::array<std::byte, 16> ip;
    std::uint32_t number;

    auto operator<=>(const Endpoint&) const = default;
};

// The local end, then the remote one.
using Ends = std::pair<Endpoint, Endpoint>;

// The directory must be the first observer, because the others consult it.
class QpDirectory final : public Observer {
public:
    struct Entry {
        Qp* object;
        QueuePair* core;
        ibv_qp_type type;
        const ibv_qp_attr* attributes;
        std::optional<Ends> ends;  // The ends are set while the QP is connected.

        // Only a RoCE QP has a path MTU.
        [[nodiscard]] std::uint32_t mtu() const { return 128U << attributes->path_mtu; }
    };

    // A directory that begins late is told of the QPs that exist.
    void add_existing(Qp& qp);

    [[nodiscard]] const Entry* find(std::uint32_t number) const;
    [[nodiscard]] const Entry* user_of(const Ends& stream) const;
    [[nodiscard]] const Entry* sender_of(const Path& path, const roce::Packet& packet) const;

private:
    void on_created(ObjectKind kind, Interface& object) override;
    void on_destroying(ObjectKind kind, Interface& object, bool abandoned) override;
    void on_state_changed(QueuePair& qp, ibv_qp_state before) override;
    void on_connected(QueuePair& qp, const Address& local, const Address& remote) override;

    void connect(Entry& entry, const Ends& ends);
    void disconnect(Entry& entry);

    std::unordered_map<std::uint32_t, Entry> by_number_;
    std::map<Ends, const Entry*> by_ends_;
};

// Takes a whole UDP payload, and does not check its ICRC.
Result<roce::Packet, roce::Counter> parse_datagram(ByteView bytes);

// The number of the QP that `Observer::on_destroying` is about, if it is about one.
std::optional<std::uint32_t> qp_number_of(ObjectKind kind, Interface& object);

}  // namespace weft::provider::tracing
