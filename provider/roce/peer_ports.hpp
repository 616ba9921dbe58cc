// The UDP ports that connected processes on other hosts send from, and what ICMP says of them. A kernel
// closes such a port when its process ends, but not while that is stopped.
#pragma once

#include <map>
#include <set>

#include "core/base/interface.hpp"
#include "core/base/time.hpp"
#include "core/network/address.hpp"

namespace weft::provider::rocev2 {

class PeerPorts : NonMovable {
public:
    class Watcher : public Interface {
    public:
        // The handlers must not add or remove a watcher.
        virtual void on_port_closed() = 0;
        virtual void on_process_ended() = 0;
    };

    // All connections with one process share its port.
    struct Port {
        Instant probed_at;
        bool is_misreported = false;  // Its process answered after a report, so a firewall sent that.
        std::set<Watcher*> watchers;
    };

    Port& add(const Address& peer, Watcher& watcher) {
        Port& port = hosts_[peer.mapped().ip][peer.port];
        port.watchers.insert(&watcher);
        return port;
    }

    void remove(const Address& peer, Watcher& watcher) {
        const auto host = hosts_.find(peer.mapped().ip);
        const auto port = host->second.find(peer.port);
        port->second.watchers.erase(&watcher);
        if (port->second.watchers.empty()) host->second.erase(port);
        if (host->second.empty()) hosts_.erase(host);
    }

    // If it is the well-known port that is closed, every process of that host has gone.
    void on_closed(const Address& closed, bool is_well_known) const {
        const auto host = hosts_.find(closed.mapped().ip);
        if (host == hosts_.end()) return;
        for (const auto& [number, port] : host->second) {
            if (port.is_misreported || !(is_well_known || number == closed.port)) continue;
            for (Watcher* watcher : port.watchers) watcher->on_port_closed();
        }
    }

    // These watchers hear of any process on this host that ends.
    std::set<Watcher*> neighbours;
    void on_process_ended() const {
        for (Watcher* watcher : neighbours) watcher->on_process_ended();
    }

private:
    std::map<decltype(Address::ip), std::map<std::uint16_t, Port>> hosts_;
};

}  // namespace weft::provider::rocev2
