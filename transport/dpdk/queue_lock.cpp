// Delays memif's unmapping of its rings until no burst is under way.
#include "transport/dpdk/queue_lock.hpp"

#include <rte_config.h>

#include <array>
#include <mutex>

#include "core/base/system.hpp"

struct rte_eth_dev;

namespace weft::transport::dpdk {
namespace {

std::array<QueueLocks, RTE_MAX_ETHPORTS> all_locks;
std::atomic<std::uint32_t> disconnections{0};

}  // namespace

void QueueLock::lock() {
    while (!try_lock()) (void)sys::call(SYS_sched_yield);
}

QueueLocks& queue_locks_of(std::uint16_t port) { return all_locks.at(port); }

std::uint32_t memif_disconnections() { return disconnections.load(std::memory_order_acquire); }

extern "C" void __real_memif_free_regions(rte_eth_dev* device);

// The linker sends memif_disconnect()'s call here (--wrap). That has already marked the link as down, so
// a burst that starts from now on returns at once.
extern "C" void __wrap_memif_free_regions(rte_eth_dev* device) {
    for (QueueLocks& locks : all_locks) {
        for (QueueLock* lock : {&locks.receive, &locks.transmit}) const std::scoped_lock passing{*lock};
    }
    __real_memif_free_regions(device);
    disconnections.fetch_add(1, std::memory_order_release);
}

}  // namespace weft::transport::dpdk
