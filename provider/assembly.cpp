// Assembles a device from its parts, which only this file knows.
#include "provider/assembly.hpp"

#include "core/base/thread.hpp"
#include "provider/automatic/automatic.hpp"
#include "provider/check/check.hpp"
#include "provider/cm/id.hpp"
#include "provider/engine/shutdown.hpp"
#include "provider/fault/faults.hpp"
#include "provider/host/host_changes.hpp"
#include "provider/iwarp/iwarp.hpp"
#include "provider/roce/roce.hpp"
#include "provider/stat/stat.hpp"
#include "provider/verbs/context.hpp"
#include "transport/open.hpp"

namespace weft::provider {
namespace {

Result<std::unique_ptr<transport::Transport>> open_transport(const Settings& settings) {
    auto opened = transport::open(settings);
    if (opened) opened = fault::wrap(std::move(*opened));
    // A forked child abandons its parent's transport. LeakSanitizer would fail it if nothing pointed there.
    static auto* const ever_opened = new std::vector<const transport::Transport*>;
    if (opened) ever_opened->push_back(opened->get());
    return opened;
}

std::unique_ptr<Protocol> make_protocol(ProtocolKind kind, Device& device) {
    if (kind == ProtocolKind::iwarp) return iwarp::make_protocol(device.settings(), device.worker());
    return kind == ProtocolKind::roce ? rocev2::make_protocol(device) : automatic::make_protocol(device);
}

// On a host of a cluster, a process begins with what `weft ctl` has set there. It can be reached by then, so
// it misses no change.
void on_use() {
    if (!stats::note_use()) return;
    const Environment& environment = Device::get().adapters().environment();
    if (!environment.contains(nodes_variable)) return;
    const NoCancellation no_cancellation;
    for (const Change& change : host::changes_to_this_host(environment)) (void)fault::apply(change);
}

}  // namespace

void assemble_device(Settings chosen, const Environment& environment, const shim::Shim& shim) {
    const transport::Traits traits = transport::traits_of(chosen);
    Device::create(
        std::move(chosen), environment, shim,
        {open_transport, traits, make_protocol, {raise_port_event, cm::Id::on_address_gone}, on_use});
    const Settings& settings = Device::get().settings();
    fault::install(Device::get());
    arrange_shutdown(traits.closes_on_signals);
    check::install(settings.check);
    stats::prepare(settings, value_of(environment, ledger_variable), fault::apply);
    // RoCE has one socket for the whole process, and observers expect one event at a time.
    if (common_protocol(settings) != ProtocolKind::roce && traits.is_divisible && !Observer::any() &&
        !fault::needs_one_worker(settings))
        Device::get().workers().allow_several();
}

}  // namespace weft::provider
