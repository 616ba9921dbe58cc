#include "provider/tap/tap.hpp"

#include <pthread.h>

#include "provider/tap/faulty_transport.hpp"
#include "provider/tap/traced_transport.hpp"

namespace weft::provider::tap {
namespace {

// Like the device, never destroyed.
Tracer* tracer = nullptr;
Injector* injector = nullptr;

template <typename T, typename... Args>
T* add_observer(Args&&... args) {
    T* observer = new T{std::forward<Args>(args)...};
    Observer::add(*observer);
    return observer;
}

// Counting completions needs the wrapper too, which keeps them in a repeatable order.
bool needs_wrapper(const FaultSettings& faults) {
    return faults.strike_messages() || faults.completion.any();
}

void after_fork_in_child() {
    if (tracer != nullptr) tracer->after_fork_in_child();
    if (injector != nullptr) injector->after_fork_in_child();
}

}  // namespace

void install(const Settings& settings, Shard& shard) {
    const FaultSettings& faults = settings.fault;
    const bool traces = !settings.trace.file.empty();
    const bool injects = needs_wrapper(faults) || faults.registration.any();
    if (!traces && !injects) return;

    const QpDirectory* qps = add_observer<QpDirectory>();
    if (traces) tracer = add_observer<Tracer>(settings, *qps);
    if (injects) injector = add_observer<Injector>(settings, shard, *qps, tracer);
    // Then the same requests complete before a fault, however they happened to be batched.
    if (needs_wrapper(faults)) shard.batch().take_frames_singly();
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
}

std::unique_ptr<transport::Transport> wrap(std::unique_ptr<transport::Transport> transport) {
    if (tracer != nullptr) transport = with_trace(std::move(transport), *tracer);
    if (injector != nullptr && needs_wrapper(injector->settings().fault))
        transport = std::make_unique<FaultyTransport>(std::move(transport), *injector);
    return transport;
}

}  // namespace weft::provider::tap
