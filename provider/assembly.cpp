// Assembles a device from its parts, which only this file knows. Packets pass through them in this order:
//
//     protocol -> faults -> trace -> transport
//
// So a trace shows what really left. With no fault and no trace, nothing stands in between.
#include "provider/assembly.hpp"

#include "provider/automatic/automatic.hpp"
#include "provider/check/check.hpp"
#include "provider/cm/id.hpp"
#include "provider/engine/shutdown.hpp"
#include "provider/fault/faulty_transport.hpp"
#include "provider/iwarp/iwarp.hpp"
#include "provider/roce/roce.hpp"
#include "provider/stat/stat.hpp"
#include "provider/trace/traced_transport.hpp"
#include "provider/verbs/context.hpp"
#include "transport/open.hpp"

namespace weft::provider {
namespace {

// Like the device, these are never destroyed.
tracing::Tracer* tracer = nullptr;
fault::Injector* injector = nullptr;

// Counting completions needs the wrapper too, which keeps them in a repeatable order.
bool needs_wrapper(const FaultSettings& faults) {
    return faults.strike_messages() || faults.completion.any();
}

Result<std::unique_ptr<transport::Transport>> open_transport(const Settings& settings) {
    auto opened = transport::open(settings);
    if (opened && tracer != nullptr) opened = tracing::with_trace(std::move(*opened), *tracer);
    if (opened && needs_wrapper(settings.fault))
        opened = std::make_unique<fault::FaultyTransport>(std::move(*opened), *injector);
    // A forked child abandons its parent's transport. LeakSanitizer would fail it if nothing pointed there.
    static auto* const ever_opened = new std::vector<const transport::Transport*>;
    if (opened) ever_opened->push_back(opened->get());
    return opened;
}

std::unique_ptr<Protocol> make_protocol(ProtocolKind kind, Device& device) {
    if (kind == ProtocolKind::iwarp) return iwarp::make_protocol(device.settings(), device.worker());
    return kind == ProtocolKind::roce ? rocev2::make_protocol(device) : automatic::make_protocol(device);
}

void add_trace_and_faults(const Settings& settings, Worker& worker) {
    const bool traces = !settings.trace.file.empty();
    const bool injects = needs_wrapper(settings.fault) || settings.fault.registration.any();
    if (!traces && !injects) return;

    auto* qps = new tracing::QpDirectory;
    Observer::add(*qps);
    if (traces) Observer::add(*(tracer = new tracing::Tracer{settings, *qps}));
    if (injects) Observer::add(*(injector = new fault::Injector{settings, worker, *qps, tracer}));
    // With single frames, the same requests complete before a fault, however they were batched.
    if (needs_wrapper(settings.fault)) worker.batch().take_frames_singly();
    pthread_atfork(nullptr, nullptr, [] {
        if (tracer != nullptr) tracer->after_fork_in_child();
        if (injector != nullptr) injector->after_fork_in_child();
    });
}

}  // namespace

void assemble_device(Settings chosen, Environment environment, const shim::Shim& shim) {
    const transport::Traits traits = transport::traits_of(chosen);
    Device::create(std::move(chosen), std::move(environment), shim,
                   {open_transport,
                    traits,
                    make_protocol,
                    {raise_port_event, cm::Id::on_address_gone},
                    stats::note_use});
    const Settings& settings = Device::get().settings();
    add_trace_and_faults(settings, Device::get().worker());
    arrange_shutdown(traits.closes_on_signals);
    check::install(settings.check);
    stats::prepare(settings);
    // RoCE has one socket for the whole process, and observers expect one event at a time.
    if (common_protocol(settings) != ProtocolKind::roce && traits.is_divisible && !Observer::any())
        Device::get().workers().allow_several();
}

}  // namespace weft::provider
