// The rules about the end of an object's life.
#include "core/base/phrases.hpp"
#include "provider/check/rules.hpp"

namespace weft::provider::check {
namespace {

std::string_view name_of(Kind kind) {
    constexpr std::array names{"QP", "memory window", "memory region", "SRQ", "CQ", "address handle", "PD"};
    static_assert(names.size() == static_cast<std::size_t>(Kind::count));
    return names.at(static_cast<std::size_t>(kind));
}

// Some programs acknowledge more than they got.
std::uint32_t shortfall(const EventSource& source, std::uint32_t acknowledged) {
    return static_cast<std::uint32_t>(
        std::max(static_cast<std::int32_t>(source.delivered() - acknowledged), 0));
}

std::uint32_t unacknowledged_events(Kind kind, Object& object) {
    if (kind == Kind::qp) {
        const Qp& qp = static_cast<Qp&>(object);
        return shortfall(qp.events, qp.qp_base.events_completed);
    }
    if (kind == Kind::srq) {
        const Srq& srq = static_cast<Srq&>(object);
        return shortfall(srq.events, srq.events_completed);
    }
    if (kind != Kind::cq) return 0;
    const Cq& cq = static_cast<Cq&>(object);
    return shortfall(cq.completion_events, cq.comp_events_completed) +
           shortfall(cq.async_events, cq.async_events_completed);
}

void check_acknowledgements(Reporter& reporter, Object& object, const ObjectRecord& record) {
    const std::uint32_t missing = unacknowledged_events(record.kind, object);
    if (missing == 0) return;
    reporter.report(Finding::unacknowledged,
                    fmt::format("{} of this {} never got an acknowledgement", counted(missing, "event"),
                                name_of(record.kind)),
                    {{"it was created", record.created}});
}

}  // namespace

Result<> ObjectRules::on_acknowledgements_overdue(Object& object, std::uint32_t missing) {
    const ObjectRecord& record = tracker.objects[&object];
    return on_overdue(name_of(record.kind), record.created, missing);
}

// Without checking, the call would hang. Freeing the object is not safe: a thread may yet acknowledge.
Result<> ObjectRules::on_overdue(std::string_view what, Backtrace created, std::uint32_t missing) {
    if (!reporter.wants(Finding::unacknowledged)) return {};
    reporter.report(
        Finding::unacknowledged,
        fmt::format("destroying this {} hangs for the acknowledgement of {}, so it fails with EBUSY", what,
                    counted(missing, "event")),
        {{"it was to be destroyed", tracker.backtraces.here()}, {"it was created", created}});
    has_refused_to_destroy = true;
    return failure(std::errc::device_or_resource_busy);
}

void ObjectRules::on_abandoned(Object& object) {
    const ObjectRecord& record = tracker.objects[&object];
    if (record.is_inherited || has_refused_to_destroy) return;
    check_acknowledgements(reporter, object, record);
    reporter.report(
        Finding::leak,
        fmt::format("this {} was still there when its device was closed", name_of(record.kind)),
        {{"it was created", record.created}, {"the device was closed", tracker.backtraces.here()}});
}

void ObjectRules::on_exit() {
    // What could not be destroyed keeps other objects alive, which is not the application's doing.
    if (has_refused_to_destroy) return;
    std::map<std::uint64_t, Object*> by_age;
    std::map<std::pair<Kind, Backtrace>, std::uint64_t> counts;
    for (const auto& [object, record] : tracker.objects) {
        if (record.is_inherited) continue;
        by_age[record.serial] = object;
        ++counts[{record.kind, record.created}];
    }
    for (const auto& [serial, object] : by_age) {
        const ObjectRecord& record = tracker.objects[object];
        check_acknowledgements(reporter, *object, record);
        const std::uint64_t count = std::exchange(counts[{record.kind, record.created}], 0);
        if (count == 0) continue;
        reporter.report(Finding::leak,
                        fmt::format("{} {} never destroyed", counted(count, name_of(record.kind)),
                                    count == 1 ? "was" : "were"),
                        {{count == 1 ? "it was created" : "they were created", record.created}});
    }
}

}  // namespace weft::provider::check
