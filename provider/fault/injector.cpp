#include "provider/fault/injector.hpp"

#include "core/base/dice.hpp"
#include "provider/verbs/objects.hpp"

namespace weft::provider::fault {

std::uint64_t Injector::roll(std::string_view purpose, std::uint64_t number) const {
    return roll_dice(settings_.fault.seed, purpose, number);
}

void Injector::count_from_now(FaultSettings& faults, std::string_view key) const {
    const auto shift = [&](std::string_view name, Occasions& occasions, std::uint64_t past) {
        if (key != name || occasions.first == 0) return;
        occasions.first += std::min(past, unlimited - occasions.first);
        occasions.last += std::min(past, unlimited - occasions.last);
    };
    shift("fault.drop", faults.drop, messages_);
    shift("fault.delay", faults.delay, messages_);
    shift("fault.corrupt", faults.corrupt, messages_);
    shift("fault.cut", faults.cut, messages_);
    shift("fault.registration", faults.registration, registrations_);
    shift("fault.completion", faults.completion, completions_);
}

bool Injector::strikes(const Occasions& occasions, std::string_view kind, std::string_view victim,
                       std::uint64_t number) {
    if (!occasions.any()) return false;
    const bool chosen = occasions.first != 0 ? number >= occasions.first && number <= occasions.last
                                             : static_cast<double>(roll(kind, number) >> 11) * 0x1p-53 * 100 <
                                                   occasions.percent;
    if (!chosen) return false;
    log::warn("fault.{} strikes {} {}", kind, victim, number);
    if (tracer_ != nullptr) tracer_->recorder().event(0, "fault kind={} number={}", kind, number);
    return true;
}

Fate Injector::next_message() {
    const FaultSettings& faults = settings_.fault;
    const std::uint64_t number = ++messages_;
    return {.drop = strikes(faults.drop, "drop", "message", number),
            .delay = strikes(faults.delay, "delay", "message", number),
            .corrupt = strikes(faults.corrupt, "corrupt", "message", number),
            .cut = strikes(faults.cut, "cut", "message", number),
            .dice = roll("bit", number)};
}

bool Injector::is_cut(std::uint32_t qp_number) const {
    const auto found = flows_.find(qp_number);
    return found != flows_.end() && found->second.is_cut;
}

void Injector::on_destroying(ObjectKind kind, Interface& object, bool /*abandoned*/) {
    if (const auto number = tracing::qp_number_of(kind, object)) {
        flows_.erase(*number);
        qps_to_fail_.erase(*number);
    }
}

void Injector::on_state_changed(QueuePair& qp, ibv_qp_state /*before*/) {
    if (qp.state() == IBV_QPS_RESET) flows_.erase(qp.number());
    if (qp.state() == IBV_QPS_RESET || qp.state() == IBV_QPS_ERR) qps_to_fail_.erase(qp.number());
}

void Injector::on_querying(QueuePair& qp, ibv_qp_state& state) {
    if (qps_to_fail_.contains(qp.number())) state = IBV_QPS_ERR;
}

Result<> Injector::on_registering() {
    if (!strikes(settings_.fault.registration, "registration", "registration", ++registrations_)) return {};
    return failure(std::errc::not_enough_memory);
}

void Injector::on_completing(QueuePair& qp, const SendRequest* request, ibv_wc_status& status) {
    if (status != IBV_WC_SUCCESS) return;
    if (qps_to_fail_.contains(qp.number())) {
        status = IBV_WC_WR_FLUSH_ERR;
    } else if ((request == nullptr || request->signaled) &&
               strikes(settings_.fault.completion, "completion", "completion", ++completions_)) {
        status = static_cast<ibv_wc_status>(settings_.fault.status);
        // The QP fails later, because the protocol is in the middle of its work on it.
        qps_to_fail_.insert(qp.number());
        failing_.start_soon();
    }
}

void Injector::fail_qps() {
    while (!qps_to_fail_.empty()) {
        const tracing::QpDirectory::Entry* qp = qps_.find(qps_to_fail_.extract(qps_to_fail_.begin()).value());
        if (qp == nullptr) continue;
        qp->core->set_state(IBV_QPS_ERR);
        qp->object->driver->on_modified();
    }
}

}  // namespace weft::provider::fault
