// The objects that the weft processes of this host hold, in the form that `rdma resource` reads.
#pragma once

#include <functional>

#include "core/network/netlink.hpp"
#include "core/queues/snapshot.hpp"

namespace weft::host {

class Resources {
public:
    using Fill = std::function<void(netlink::Writer&)>;

    // Asks every process that this user may see. One that does not answer is left out.
    static Resources gather();
    static bool is_listing(unsigned command);

    void add_summary(netlink::Writer& message, const std::string& device) const;
    // Calls `reply` for each object that the command asks for, with what fills its message.
    void list(unsigned command, const std::string& device,
              const std::function<void(const Fill&)>& reply) const;

private:
    std::vector<stats::Snapshot> processes_;
};

}  // namespace weft::host
