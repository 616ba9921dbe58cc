// The devices that a process lists, such as weft0. Each has one port, which follows the host's network.
#pragma once

#include <rdma/rdma_user_cm.h>

#include <vector>

#include "core/base/interface.hpp"
#include "core/base/system.hpp"
#include "core/network/port_state.hpp"
#include "core/settings/setting_variables.hpp"
#include "provider/host/port_counters.hpp"

namespace weft::provider {

struct Adapter {
    DeviceSpec spec;
    std::uint32_t index = 0;
    std::uint64_t guid = 0;  // It is in network order.
    PortState port;
    bool is_held_down = false;  // `weft ctl` has taken the port down.
    // Local addresses that rdma_cm has used, but that the GID table lacks. Their indexes count down from 255.
    std::vector<HostAddress> unlisted_gids;
    std::optional<host::PortCounters> counters;

    // The protocol of rdma_cm's ids in that port space.
    [[nodiscard]] ProtocolKind connects_by(rdma_ucm_port_space space) const {
        if (spec.protocol != ProtocolKind::automatic) return spec.protocol;
        return space == RDMA_PS_TCP ? ProtocolKind::iwarp : ProtocolKind::roce;
    }
    [[nodiscard]] bool has_space(rdma_ucm_port_space space) const {
        return space == RDMA_PS_TCP || spec.protocol != ProtocolKind::iwarp;
    }
};

// Every call needs the first worker's lock, except that the list, its names and its GUIDs never change.
class Adapters : NonMovable {
public:
    struct Events {
        void (*on_port_event)(const Adapter& adapter, int event);  // An `ibv_event_type`.
        void (*on_address_gone)(const Address& address);
    };

    Adapters(const Settings& settings, Environment environment, const Events& events);

    std::span<Adapter> all() { return adapters_; }
    Adapter* find(std::string_view name);
    // Returns the device that has a local address, among those that connect by `protocol` if that is given.
    Adapter* serving(const Address& local, rdma_ucm_port_space space,
                     std::optional<ProtocolKind> protocol = {});
    [[nodiscard]] const HostNetwork& network() const { return network_; }
    [[nodiscard]] const Environment& environment() const { return environment_; }
    // The result may be null.
    PortTally* tally_for(Adapter& adapter, unsigned worker);

    void hold_down(Adapter& adapter, bool down);
    // Whether the RoCE port that has this address is held down.
    bool is_held_down(const Address& local);

    // Takes in what has changed on the host. From the first call on, a thread does that too.
    void catch_up();
    void after_fork_in_child();

private:
    void start_watching();
    [[noreturn]] void watch();
    void refresh();

    const Settings& settings_;
    Environment environment_;
    Events events_;
    std::vector<Adapter> adapters_;
    HostNetwork network_;
    bool has_begun_ = false;
    sys::Descriptor changes_;  // The kernel announces links and addresses on this socket.
};

}  // namespace weft::provider
