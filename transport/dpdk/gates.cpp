// Holds memif's unmapping back until no burst is under way.
#include "transport/dpdk/gates.hpp"

#include <rte_config.h>

#include <array>
#include <mutex>

#include "core/system.hpp"

struct rte_eth_dev;

namespace weft::transport::dpdk {
namespace {

std::array<Gates, RTE_MAX_ETHPORTS> all_gates;
std::atomic<std::uint32_t> disconnections{0};

}  // namespace

void Gate::lock() {
    while (!try_lock()) (void)sys::call(SYS_sched_yield);
}

Gates& gates_of(std::uint16_t port) { return all_gates.at(port); }

std::uint32_t memif_disconnections() { return disconnections.load(std::memory_order_acquire); }

extern "C" void __real_memif_free_regions(rte_eth_dev* device);

// The linker sends memif_disconnect()'s call here (--wrap). That has already marked the link as down, so
// a burst that starts from now on returns at once.
extern "C" void __wrap_memif_free_regions(rte_eth_dev* device) {
    for (Gates& gates : all_gates) {
        for (Gate* gate : {&gates.receive, &gates.transmit}) const std::scoped_lock passing{*gate};
    }
    __real_memif_free_regions(device);
    disconnections.fetch_add(1, std::memory_order_release);
}

}  // namespace weft::transport::dpdk
