// Gathers a snapshot from the device's objects.
#include <algorithm>

#include "core/base/system.hpp"
#include "provider/cm/id.hpp"
#include "provider/stat/stat.hpp"
#include "provider/verbs/objects.hpp"

namespace weft::provider::stats {
namespace {

using namespace weft::stats;

QpRow row_of(Qp& qp) {
    qp.driver->update_counters();
    ibv_qp_attr attributes = qp.attributes;
    qp.driver->describe(attributes);
    const SendQueue& sends = qp.core.sends();
    const ReceiveQueue& receives = qp.core.receives();
    return {.identity = static_cast<std::uint64_t>(qp.core.identity().qp),
            .number = qp.core.number(),
            .type = qp.qp_base.qp_type,
            .state = qp.core.state(),
            .peer_qp = qp.attributes.dest_qp_num,
            .peer = qp.driver->peer(),
            .has_srq = qp.srq.get() != nullptr ? 1U : 0U,
            .send_queue = {static_cast<std::uint32_t>(sends.posted() - sends.reclaimed()),
                           qp.core.capacity().max_send_wr},
            .receive_queue = {receives.size(), receives.depth()},
            .send_cq = {qp.send_cq->queue.size(), qp.send_cq->queue.depth()},
            .receive_cq = {qp.receive_cq->queue.size(), qp.receive_cq->queue.depth()},
            .path = qp.driver->path(),
            .protocol = qp.driver->protocol(),
            .device = Name::of(Context::of(qp.qp_base.context).adapter().spec.name),
            .send_psn = attributes.sq_psn,
            .counters = qp.core.counters()};
}

}  // namespace

Snapshot collect() {
    Device& device = Device::get();
    Snapshot snapshot{.process = {.pid = static_cast<std::uint32_t>(sys::call(SYS_getpid).value_or(0)),
                                  .protocol = common_protocol(device.settings()),
                                  .transport = device.settings().transport,
                                  .program = Name::of(program_invocation_short_name),
                                  .registered_bytes = device.memory().registered_bytes(),
                                  .totals = device.past_counters()}};
    for (std::size_t kind = 0; kind < object_names.size(); ++kind) {
        snapshot.process.objects.at(kind) = Context::count_in_device(static_cast<Kind>(kind));
    }
    for (Context* context : Context::all()) {
        context->for_each<Qp>(
            [&](Qp& qp) { snapshot.process.totals += snapshot.qps.emplace_back(row_of(qp)).counters; });
    }
    std::ranges::sort(snapshot.qps, {}, &QpRow::identity);

    NamedCounts counts;
    for (const Protocol* protocol : device.protocols()) protocol->count(counts);
    for (const auto& worker : device.workers().all()) {
        if (const transport::Transport* transport = worker->opened_transport()) transport->count(counts);
    }
    // Each worker counts for itself, under the same names.
    for (const NamedCount& count : counts) {
        const auto first = static_cast<std::size_t>(std::ranges::find(counts, count.name, &NamedCount::name) -
                                                    counts.begin());
        if (first >= snapshot.counts.size()) snapshot.counts.push_back({Name::of(count.name)});
        snapshot.counts[first].value += count.value;
    }
    return snapshot;
}

std::vector<ResourceRow> collect_resources() {
    using enum ResourceRow::Kind;
    std::vector<ResourceRow> rows;
    for (Context* each : Context::all()) {
        const Name device = Name::of(each->adapter().spec.name);
        rows.push_back({device, context});
        each->for_each<Pd>(
            [&](Pd& one) { rows.push_back({.device = device, .kind = pd, .users = one.users()}); });
        each->for_each<Srq>([&](Srq&) { rows.push_back({device, srq}); });
        each->for_each<Cq>([&](Cq& one) {
            rows.push_back({.device = device, .kind = cq, .users = one.users(), .size = one.queue.depth()});
        });
        each->for_each<Mr>([&](Mr& one) {
            rows.push_back(
                {.device = device, .kind = mr, .size = one.entry.length, .key = number(one.entry.key)});
        });
    }
    cm::Id::list(rows);
    return rows;
}

void reset_counters() {
    Device::get().past_counters() = {};
    for (Context* context : Context::all()) context->for_each<Qp>([](Qp& qp) { qp.core.counters() = {}; });
}

}  // namespace weft::provider::stats
