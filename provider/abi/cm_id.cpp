#include "provider/abi/cm_id.hpp"

#include <pthread.h>
#include <rdma/rdma_cma.h>

#include <atomic>

#include "core/memory/address_space.hpp"

namespace weft::abi {
namespace {

// The start of librdmacm's private id structure, which is the same in releases 44 and 65.
struct PrivateId {
    rdma_cm_id id;
    std::array<void*, 3> not_needed;
    std::uint32_t events_acknowledged;
    std::array<int, 2> not_needed_either;
    pthread_cond_t condition;
    pthread_mutex_t mutex;
    std::uint32_t handle;
};

}  // namespace

std::optional<std::uint32_t> acknowledged_cm_events(std::uint64_t user, std::uint32_t handle) {
    if (user == 0 || user % alignof(PrivateId) != 0) return std::nullopt;
    if (!AddressSpace::fault_in({pointer_from(user), sizeof(PrivateId)}, false)) return std::nullopt;
    PrivateId& known = *pointer_from<PrivateId>(user);
    if (known.handle != handle) return std::nullopt;
    // A synchronous id holds its last event, which rdma_destroy_id acknowledges itself.
    return std::atomic_ref{known.events_acknowledged}.load() + (known.id.event != nullptr ? 1 : 0);
}

}  // namespace weft::abi
