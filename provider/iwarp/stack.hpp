// The state that the iWARP listeners, connections and QPs of the process share.
#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "mpa/deframer.hpp"
#include "mpa/negotiation.hpp"
#include "provider/engine/worker.hpp"

namespace weft::provider::iwarp {

class MpaInitiator;
class IwarpQp;

struct Stack {
    const Settings& settings;
    Worker& worker;  // It sets the connections up, and then each moves to the worker of its QP.
    std::unordered_map<std::uint32_t, IwarpQp*> qps;  // The key is the QP number, as in rdma_cm.
    std::list<Address> listeners;                     // The port mapper answers for these.

    // For each peer's address, the initiators that have yet to get their request there, oldest first.
    using Lines = std::map<std::string, std::list<MpaInitiator*>>;
    Lines lines;
    std::array<mpa::Deframer::Spares, 1 + tuning::max_workers> spare_storage;  // Each worker has its own.
    std::atomic<bool> is_paused = false;                                       // See `Protocol::set_paused`.

    [[nodiscard]] mpa::ReadDepths depth_limits() const {
        return {static_cast<std::uint16_t>(settings.max_ird), static_cast<std::uint16_t>(settings.max_ord)};
    }
};

}  // namespace weft::provider::iwarp
