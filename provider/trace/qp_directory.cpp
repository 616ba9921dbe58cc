#include "provider/trace/qp_directory.hpp"

#include "provider/verbs/objects.hpp"
#include "roce/icrc.hpp"

namespace weft::provider::tracing {
namespace {

Qp& as_qp(Interface& object) { return static_cast<Qp&>(Object::of(object)); }

// A RoCE packet does not name the QP that sent it.
Ends ends_towards(const Address& peer, std::uint32_t qp_number) {
    return {Endpoint{Address{}}, Endpoint{peer, qp_number & roce::mask_24}};
}

}  // namespace

Result<roce::Packet, roce::Counter> parse_datagram(ByteView bytes) {
    return roce::Packet::parse(bytes.first(bytes.size() - std::min(bytes.size(), roce::icrc_size)));
}

std::optional<std::uint32_t> qp_number_of(ObjectKind kind, Interface& object) {
    return kind == ObjectKind::qp ? std::optional{as_qp(object).core.number()} : std::nullopt;
}

const QpDirectory::Entry* QpDirectory::find(std::uint32_t number) const {
    const auto found = by_number_.find(number);
    return found != by_number_.end() ? &found->second : nullptr;
}

const QpDirectory::Entry* QpDirectory::user_of(const Ends& stream) const {
    const auto found = by_ends_.find(stream);
    return found != by_ends_.end() ? found->second : nullptr;
}

const QpDirectory::Entry* QpDirectory::sender_of(const Path& path, const roce::Packet& packet) const {
    if (packet.service == roce::Service::ud) return find(packet.source_qp);
    return user_of(ends_towards(path.destination, packet.destination_qp));
}

void QpDirectory::add_existing(Qp& qp) {
    on_created(ObjectKind::qp, static_cast<Object&>(qp));
    if (qp.core.state() >= IBV_QPS_RTR && qp.attributes.dest_qp_num != 0)
        connect(by_number_.at(qp.core.number()), ends_towards(qp.driver->peer(), qp.attributes.dest_qp_num));
}

void QpDirectory::on_created(ObjectKind kind, Interface& object) {
    if (kind != ObjectKind::qp) return;
    Qp& qp = as_qp(object);
    by_number_.insert_or_assign(qp.core.number(), Entry{&qp, &qp.core, qp.qp_base.qp_type, &qp.attributes});
}

void QpDirectory::on_destroying(ObjectKind kind, Interface& object, bool /*abandoned*/) {
    const auto found = by_number_.find(qp_number_of(kind, object).value_or(0));
    if (found == by_number_.end()) return;
    disconnect(found->second);
    by_number_.erase(found);
}

void QpDirectory::on_state_changed(QueuePair& qp, ibv_qp_state /*before*/) {
    const auto found = by_number_.find(qp.number());
    if (found == by_number_.end()) return;
    Entry& entry = found->second;
    if (qp.state() == IBV_QPS_RESET) disconnect(entry);
    if (qp.state() == IBV_QPS_RTR && entry.attributes->dest_qp_num != 0)
        connect(entry, ends_towards(entry.object->driver->peer(), entry.attributes->dest_qp_num));
}

void QpDirectory::on_connected(QueuePair& qp, const Address& local, const Address& remote) {
    const auto found = by_number_.find(qp.number());
    if (found != by_number_.end()) connect(found->second, {Endpoint{local}, Endpoint{remote}});
}

void QpDirectory::connect(Entry& entry, const Ends& ends) {
    disconnect(entry);
    by_ends_.insert_or_assign(ends, &entry);
    entry.ends = ends;
}

// A newer QP may have the same ends by now.
void QpDirectory::disconnect(Entry& entry) {
    if (entry.ends && user_of(*entry.ends) == &entry) by_ends_.erase(*entry.ends);
    entry.ends.reset();
}

}  // namespace weft::provider::tracing
