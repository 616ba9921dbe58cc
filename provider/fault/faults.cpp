#include "provider/fault/faults.hpp"

#include "provider/fault/faulty_transport.hpp"
#include "provider/fault/slow_link.hpp"
#include "provider/trace/traced_transport.hpp"
#include "provider/verbs/objects.hpp"

namespace weft::provider::fault {
namespace {

// Like the device, these are never destroyed.
tracing::QpDirectory* directory = nullptr;
tracing::Tracer* tracer = nullptr;
Injector* injector = nullptr;
bool is_injecting = false;

// Counting completions needs the wrapper too, which keeps them in a repeatable order.
bool needs_messages(const FaultSettings& faults) {
    return faults.strike_messages() || faults.completion.any();
}

bool needs_injector(const FaultSettings& faults) {
    return needs_messages(faults) || faults.registration.any();
}

void follow_settings(Device& device) {
    const FaultSettings& faults = device.settings().fault;
    if (needs_injector(faults) && !std::exchange(is_injecting, true)) {
        if (tracer == nullptr) {
            Observer::add(*directory);
            for (Context* context : Context::all())
                context->for_each<Qp>([](Qp& qp) { directory->add_existing(qp); });
        }
        Observer::add(*injector);
    }
    if (!needs_messages(faults)) return;
    injector->take_messages();
    // With single frames, the same requests complete before a fault, however they were batched.
    device.worker().batch().take_frames_singly();
}

Result<void, std::string> set(Device& device, const Assignments& assignments) {
    Settings changed = device.settings();
    for (const auto& each : assignments) {
        WEFT_TRY(each.setting->assign(changed, each.text));
        injector->count_from_now(changed.fault, each.setting->key);
    }
    if (needs_one_worker(changed)) {
        if (const auto united = device.workers().unite(); !united)
            return failure("cannot open its transport: " + log::describe(united.error()));
    }
    device.change_settings(changed.fault, changed.link);
    follow_settings(device);
    return {};
}

Result<void, std::string> cut(const Change& change) {
    bool has_found = false;
    for (Context* context : Context::all()) {
        context->for_each<Qp>([&](Qp& qp) {
            const Address peer = qp.driver->peer().unmapped();
            const bool is_meant = change.peer ? peer.same_host(change.peer->unmapped()) &&
                                                    (change.peer->port == 0 || change.peer->port == peer.port)
                                              : change.qp == qp.core.number();
            if (is_meant && !qp.driver->is_inherited()) has_found |= qp.driver->cut("weft ctl cut it");
        });
    }
    if (has_found) return {};
    return failure(
        fmt::format("has no connected QP {}; `weft stat` lists its QPs",
                    change.peer ? "to " + change.peer->host() : std::to_string(change.qp.value_or(0))));
}

// RoCE QPs go silent while the port is down. A TCP connection could not come back, so it is reset at once.
Result<void, std::string> switch_ports(Adapters& adapters, const std::string& name, bool down) {
    if (!name.empty() && adapters.find(name) == nullptr)
        return failure(
            fmt::format("has no device {}; its first is {}", name, adapters.all().front().spec.name));
    for (Adapter& adapter : adapters.all()) {
        if (name.empty() || adapter.spec.name == name) adapters.hold_down(adapter, down);
    }
    for (Context* context : Context::all()) {
        if (!context->adapter().is_held_down) continue;
        context->for_each<Qp>([](Qp& qp) {
            if (qp.driver->protocol() == ProtocolKind::iwarp && !qp.driver->is_inherited())
                qp.driver->cut("its port went down");
        });
    }
    return {};
}

}  // namespace

void install(Device& device) {
    const Settings& settings = device.settings();
    directory = new tracing::QpDirectory;
    if (!settings.trace.file.empty()) {
        Observer::add(*directory);
        Observer::add(*(tracer = new tracing::Tracer{settings, *directory}));
    }
    injector = new Injector{settings, device.worker(), *directory, tracer};
    follow_settings(device);
    pthread_atfork(nullptr, nullptr, [] {
        if (tracer != nullptr) tracer->after_fork_in_child();
        injector->after_fork_in_child();
    });
}

Result<std::unique_ptr<transport::Transport>> wrap(std::unique_ptr<transport::Transport> transport) {
    Device& device = Device::get();
    Result<std::unique_ptr<transport::Transport>> wrapped =
        std::make_unique<SlowLink>(std::move(transport), device.settings(), device.worker());
    if (tracer != nullptr) wrapped = tracing::with_trace(std::move(*wrapped), *tracer);
    if (wrapped) wrapped = std::make_unique<FaultyTransport>(std::move(*wrapped), *injector);
    return wrapped;
}

bool needs_one_worker(const Settings& settings) {
    return needs_injector(settings.fault) || settings.link.any();
}

Result<void, std::string> apply(const Change& change) {
    Device& device = Device::get();
    if (change.kind == Change::Kind::set) return set(device, change.assignments);
    if (change.kind == Change::Kind::cut) return cut(change);
    return switch_ports(device.adapters(), change.device, change.kind == Change::Kind::port_down);
}

}  // namespace weft::provider::fault
