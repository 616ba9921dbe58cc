#include "core/queues/snapshot.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/base/json_writer.hpp"
#include "core/base/phrases.hpp"
#include "core/queues/observer.hpp"
#include "core/queues/queue_pair.hpp"

namespace weft::stats {
namespace {

static_assert(object_names.size() == static_cast<std::size_t>(ObjectKind::count));
static_assert(sizeof(Mailbox) <= Mailbox::snapshot_offset);
static_assert(sizeof(Overview) == 288 && sizeof(QpRow) == 328 && sizeof(DeviceCount) == 72 &&
                  sizeof(ResourceRow) == 136,
              "a new layout needs a new Mailbox::current_version");

struct Preamble {
    Overview process;
    std::uint32_t counts = 0;
    std::uint32_t qps = 0;
    std::uint64_t resources = 0;
};

template <typename T>
ByteView take(ByteView bytes, std::span<T> into) {
    static_assert(std::is_trivially_copyable_v<T>);
    copy_bytes(std::as_writable_bytes(into), bytes.first(into.size_bytes()));
    return bytes.subspan(into.size_bytes());
}

Tally sum(const QpCounters& counters, bool outwards) {
    Tally total;
    for (std::size_t kind = 0; kind < counters.traffic.size(); ++kind) {
        if (is_outbound(static_cast<Traffic>(kind)) == outwards) total += counters.traffic.at(kind);
    }
    return total;
}

JsonWriter::Literal real(double number) { return JsonWriter::fixed(number, 6); }

void add_json(JsonWriter& json, std::string_view name, Tally tally) {
    json.object(name).member("messages", tally.messages).member("bytes", tally.bytes).close();
}

// The object is left open, so that the caller can add to it.
JsonWriter& open_json(JsonWriter& json, std::string_view name, Depth depth) {
    return json.object(name).member("used", depth.used).member("capacity", depth.capacity);
}

void add_json(JsonWriter& json, std::string_view name, const QpCounters& counters) {
    add_json(json.object(name), "out", outbound(counters));
    add_json(json, "in", inbound(counters));
    for (std::size_t i = 0; i < traffic_names.size(); ++i)
        add_json(json, traffic_names.at(i), counters.traffic.at(i));
    json.member("retransmissions", counters.retransmissions).member("errors", counters.errors);
    json.member("flushed", counters.flushed).member("fatal_events", counters.fatal_events);
    json.member("no_receive", counters.no_receive).close();
}

void add_json(JsonWriter& json, const Rates& rates) {
    json.object("rates").member("bytes_out", real(rates.bytes_out)).member("bytes_in", real(rates.bytes_in));
    json.member("messages_out", real(rates.messages_out)).member("messages_in", real(rates.messages_in));
    json.close();
}

void add_json(JsonWriter& json, const QpRow& qp, const Rates& rates) {
    json.open_object().member("number", qp.number);
    json.member("device", qp.device.text()).member("protocol", std::string_view{name_of(qp.protocol)});
    json.member("type", qp.type_name()).member("state", qp.state_name());
    if (const std::string peer = qp.peer_name(); !peer.empty()) json.member("peer", peer);
    if (qp.peer_qp != 0) json.member("peer_qp", qp.peer_qp);
    if (!qp.path_name().empty()) json.member("path", qp.path_name());
    open_json(json, "send_queue", qp.send_queue).close();
    open_json(json, "receive_queue", qp.receive_queue).member("shared", qp.has_srq != 0).close();
    open_json(json, "send_cq", qp.send_cq).close();
    open_json(json, "receive_cq", qp.receive_cq).close();
    add_json(json, "counters", qp.counters);
    add_json(json, rates);
    json.close();
}

}  // namespace

Name Name::of(std::string_view text) {
    Name name;
    text.copy(name.letters.data(), name.letters.size());
    return name;
}

std::string Name::text() const { return ascii({letters.data(), strnlen(letters.data(), letters.size())}); }

std::string_view QpRow::type_name() const {
    return type == IBV_QPT_RC ? "RC" : type == IBV_QPT_UC ? "UC" : "UD";
}

std::string_view QpRow::state_name() const {
    return name_of(static_cast<ibv_qp_state>(std::min<std::uint32_t>(state, IBV_QPS_UNKNOWN)));
}

std::string_view QpRow::path_name() const {
    return path == DataPath::memory ? "memory" : path == DataPath::wire ? "wire" : "";
}

std::string QpRow::peer_name() const {
    if (peer.family == Address::Family::none) return "";
    return peer.port != 0 ? peer.to_string() : peer.host();
}

std::vector<std::byte> Snapshot::emit() const {
    const Preamble preamble{process, static_cast<std::uint32_t>(counts.size()),
                            static_cast<std::uint32_t>(qps.size()), resources.size()};
    std::vector<std::byte> bytes;
    for (const ByteView part :
         {ByteView{std::as_bytes(std::span{&preamble, 1})}, std::as_bytes(std::span{counts}),
          std::as_bytes(std::span{qps}), std::as_bytes(std::span{resources})}) {
        bytes.insert(bytes.end(), part.begin(), part.end());
    }
    return bytes;
}

std::optional<Snapshot> Snapshot::parse(ByteView bytes) {
    Preamble preamble;
    if (bytes.size() < sizeof preamble) return std::nullopt;
    bytes = take(bytes, std::span{&preamble, 1});
    if (preamble.resources > bytes.size() || bytes.size() != preamble.counts * sizeof(DeviceCount) +
                                                                 preamble.qps * sizeof(QpRow) +
                                                                 preamble.resources * sizeof(ResourceRow))
        return std::nullopt;
    Snapshot snapshot{preamble.process, std::vector<DeviceCount>(preamble.counts),
                      std::vector<QpRow>(preamble.qps), std::vector<ResourceRow>(preamble.resources)};
    take(take(take(bytes, std::span{snapshot.counts}), std::span{snapshot.qps}),
         std::span{snapshot.resources});
    return snapshot;
}

QpCounters Snapshot::counters_of(std::uint64_t identity) const {
    const auto row = std::ranges::lower_bound(qps, identity, {}, &QpRow::identity);
    return row != qps.end() && row->identity == identity ? row->counters : QpCounters{};
}

Tally outbound(const QpCounters& counters) { return sum(counters, true); }

Tally inbound(const QpCounters& counters) { return sum(counters, false); }

Rates Rates::between(const QpCounters& before, const QpCounters& after, double seconds) {
    const auto rate = [&](std::uint64_t from, std::uint64_t to) {
        return seconds > 0 && to > from ? static_cast<double>(to - from) / seconds : 0;
    };
    return {.bytes_out = rate(outbound(before).bytes, outbound(after).bytes),
            .bytes_in = rate(inbound(before).bytes, inbound(after).bytes),
            .messages_out = rate(outbound(before).messages, outbound(after).messages),
            .messages_in = rate(inbound(before).messages, inbound(after).messages)};
}

double seconds_between(const Snapshot& before, const Snapshot& after) {
    return (static_cast<double>(after.process.nanoseconds) -
            static_cast<double>(before.process.nanoseconds)) /
           1e9;
}

std::string to_json(const Snapshot& before, const Snapshot& now) {
    const Overview& process = now.process;
    const double seconds = seconds_between(before, now);
    JsonWriter json{'{'};
    json.member("pid", process.pid).member("program", process.program.text());
    json.member("protocol", process.protocol_name()).member("transport", process.transport_name());
    json.member("seconds", real(seconds_between({}, now))).member("interval", real(seconds));
    json.object("objects");
    for (std::size_t i = 0; i < object_names.size(); ++i)
        json.member(object_names.at(i), process.objects.at(i));
    json.close().member("registered_bytes", process.registered_bytes);
    add_json(json, "totals", process.totals);
    add_json(json, Rates::between(before.process.totals, process.totals, seconds));
    json.object("device");
    for (const DeviceCount& count : now.counts) json.member(count.name.text(), count.value);
    json.close().array("qps");
    for (const QpRow& qp : now.qps)
        add_json(json, qp, Rates::between(before.counters_of(qp.identity), qp.counters, seconds));
    return json.take() + '\n';
}

}  // namespace weft::stats
