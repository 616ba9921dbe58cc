// rdma_cm's ports. They are not TCP's or UDP's: a port and its port space make a service ID, which a
// connection request names. On each address of a host, it belongs to one process at a time.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "transport/roce_port.hpp"

namespace weft::provider::rocev2 {

class RoceConnector;

class Services : NonMovable {
public:
    struct Binding {
        RoceConnector* holder = nullptr;
        BoundAddress bound;
        bool is_reusable = false;
        bool listens = false;
        bool is_dynamic = false;
    };

    explicit Services(const transport::Handle<transport::RocePort>& port) : port_(port) {}

    // Returns the port. For port 0, a free one is chosen at random.
    Result<std::uint16_t> bind(std::uint16_t space, const Binding& binding);
    Result<> listen(std::uint64_t service, const RoceConnector& holder);
    void unbind(std::uint64_t service, const RoceConnector& holder);

    // While connections that came to a service last, its requests come to this process if nobody listens.
    // A repeated request must find its connection, even if the program has closed the listener since.
    void add_connection(std::uint64_t service);
    void remove_connection(std::uint64_t service);
    // Says whether to hold off rejecting a request that finds no listener. A server may be between two
    // listeners: perftest tells its client to connect, and only then listens again.
    bool may_listen_again(std::uint64_t service, Instant now);

    [[nodiscard]] RoceConnector* listener_for(std::uint64_t service, const Address& local) const;
    // Returns whether the request was for another process.
    bool pass_on(std::uint64_t service, const Arrival& arrival, ByteView bytes);

private:
    struct Service {
        std::vector<Binding> bindings;
        std::size_t connections = 0;
        Instant missed_since = never;

        [[nodiscard]] bool listens() const { return std::ranges::any_of(bindings, &Binding::listens); }
    };
    using Table = std::map<std::uint64_t, Service>;

    bool try_to_bind(std::uint64_t service, const Binding& binding);
    std::optional<std::uint16_t> bind_within(std::uint64_t block, Binding binding, std::uint32_t random);
    void drop_if_unused(Table::iterator entry);

    const transport::Handle<transport::RocePort>& port_;
    Table services_;
    // Each claim makes the next one slower, so dynamic ports are claimed in blocks. This maps the first
    // service ID of each block to the number of its ports that are bound.
    std::map<std::uint64_t, std::uint32_t> blocks_;
};

}  // namespace weft::provider::rocev2
