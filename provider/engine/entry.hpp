// The wrappers around every C entry point, which take the lock, stop exceptions and turn results into errno.
#pragma once

#include <cerrno>
#include <new>

#include "provider/engine/device.hpp"
#include "provider/engine/oom_reserve.hpp"

namespace weft::provider {

// `work` takes the device and returns a `Result`.
template <typename Work>
auto without_exceptions(Work work) -> decltype(work(Device::get())) {
    try {
        return work(Device::get());
    } catch (const std::bad_alloc&) {
        return failure(std::errc::not_enough_memory);
    }
}

// A call of the data path locks only the worker of its object.
template <typename Work>
auto locked_on(const WorkerRef& worker, Work work) {
    const auto lock = worker.lock();
    return without_exceptions(work);
}

// Any other call runs alone. Held posts go first, because it may deregister, disconnect or sleep.
template <typename Work>
auto locked(Work work) {
    return locked_on(Device::get().worker(), [&](Device& device) {
        for (const auto& worker : device.workers().all()) worker->send_held_posts();
        return work(device);
    });
}

// Most verbs return the error number, and some callers read errno instead.
inline int error_number(const Result<>& result) {
    return result ? 0 : errno = static_cast<int>(result.error());
}

template <typename T>
T value_or(const Result<T>& result, std::type_identity_t<T> on_failure) {
    if (result) return *result;
    errno = static_cast<int>(result.error());
    return on_failure;
}

template <typename Work>
int verb(Work work) {
    return error_number(locked(work));
}

template <typename Work>
int data_verb(const WorkerRef& worker, Work work) {
    return error_number(locked_on(worker, work));
}

template <typename Work>
auto creating_verb(Work work) {
    return value_or(replenish_oom_reserve() ? locked(work) : failure(std::errc::not_enough_memory), nullptr);
}

}  // namespace weft::provider
