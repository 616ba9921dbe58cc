// Completion and asynchronous events, from the making of a channel to the last acknowledgement.
#pragma once

#include "provider/verbs/context.hpp"

namespace weft::provider {

// One kind of an object's events, and libibverbs' count of those that the application has acknowledged.
struct Receipts {
    EventSource& source;
    const std::uint32_t& acknowledged;
};

// Call this without the lock, once the source is closed.
Result<> await_acknowledgements(Object& object, pthread_mutex_t& mutex, pthread_cond_t& condition,
                                const Receipts& receipts);

// libibverbs promises that destroying an object waits until its events have been acknowledged.
// `handle` is the part of the object that libibverbs knows.
template <typename T, typename Handle>
int destroy_when_acknowledged(T& object, Handle& handle, const char* name,
                              std::initializer_list<Receipts> kinds) {
    Result<> ready = locked([&](Device&) -> Result<> {
        WEFT_TRY(check_unused(object, name));
        for (const Receipts& kind : kinds) kind.source.close();
        return {};
    });
    for (const Receipts& kind : kinds) {
        if (ready) ready = await_acknowledgements(object, handle.mutex, handle.cond, kind);
    }
    return ready ? destroy(handle.context, object) : error_number(ready);
}

}  // namespace weft::provider
