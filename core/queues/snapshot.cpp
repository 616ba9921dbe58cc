#include "core/queues/snapshot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/base/phrases.hpp"
#include "core/queues/observer.hpp"
#include "core/queues/queue_pair.hpp"

namespace weft::stats {
namespace {

static_assert(object_names.size() == static_cast<std::size_t>(ObjectKind::count));
static_assert(sizeof(Mailbox) <= Mailbox::snapshot_offset);
static_assert(sizeof(Overview) == 288 && sizeof(QpRow) == 256 && sizeof(DeviceCount) == 72,
              "a new layout needs a new Mailbox::current_version");

struct Preamble {
    Overview process;
    std::uint32_t counts = 0;
    std::uint32_t qps = 0;
};

template <typename T>
ByteView take(ByteView bytes, std::span<T> into) {
    static_assert(std::is_trivially_copyable_v<T>);
    copy_bytes(std::as_writable_bytes(into), bytes.first(into.size_bytes()));
    return bytes.subspan(into.size_bytes());
}

Tally sum(const QpCounters& counters, std::initializer_list<Traffic> kinds) {
    Tally total;
    for (const Traffic kind : kinds) {
        total.messages += counters[kind].messages;
        total.bytes += counters[kind].bytes;
    }
    return total;
}

// Builds a JSON object, member by member.
class Json {
public:
    Json& raw(std::string_view name, std::string_view value) {
        members_ += fmt::format("{}{}:{}", members_.empty() ? "" : ",", quoted(name), value);
        return *this;
    }
    Json& text(std::string_view name, std::string_view value) { return raw(name, quoted(value)); }
    Json& count(std::string_view name, std::uint64_t value) { return raw(name, std::to_string(value)); }
    Json& real(std::string_view name, double value) { return raw(name, fmt::format("{:.6f}", value)); }
    Json& object(std::string_view name, const Json& value) { return raw(name, value.str()); }
    [[nodiscard]] std::string str() const { return '{' + members_ + '}'; }

private:
    // For printable ASCII.
    static std::string quoted(std::string_view text) {
        std::string result = "\"";
        for (const char letter : text) {
            if (letter == '"' || letter == '\\') result += '\\';
            result += letter;
        }
        return result + '"';
    }

    std::string members_;
};

Json json_of(Tally tally) { return Json{}.count("messages", tally.messages).count("bytes", tally.bytes); }

Json json_of(Depth depth) { return Json{}.count("used", depth.used).count("capacity", depth.capacity); }

Json json_of(const QpCounters& counters) {
    Json json;
    json.object("out", json_of(outbound(counters))).object("in", json_of(inbound(counters)));
    for (std::size_t i = 0; i < traffic_names.size(); ++i) {
        json.object(traffic_names.at(i), json_of(counters.traffic.at(i)));
    }
    return json.count("retransmissions", counters.retransmissions)
        .count("errors", counters.errors)
        .count("flushed", counters.flushed)
        .count("fatal_events", counters.fatal_events)
        .count("no_receive", counters.no_receive);
}

Json json_of(const Rates& rates) {
    return Json{}
        .real("bytes_out", rates.bytes_out)
        .real("bytes_in", rates.bytes_in)
        .real("messages_out", rates.messages_out)
        .real("messages_in", rates.messages_in);
}

Json json_of(const QpRow& qp, const Rates& rates) {
    Json json;
    json.count("number", qp.number).text("type", qp.type_name()).text("state", qp.state_name());
    if (const std::string peer = qp.peer_name(); !peer.empty()) json.text("peer", peer);
    if (qp.peer_qp != 0) json.count("peer_qp", qp.peer_qp);
    return json.object("send_queue", json_of(qp.send_queue))
        .object("receive_queue", json_of(qp.receive_queue).raw("shared", qp.has_srq != 0 ? "true" : "false"))
        .object("send_cq", json_of(qp.send_cq))
        .object("receive_cq", json_of(qp.receive_cq))
        .object("counters", json_of(qp.counters))
        .object("rates", json_of(rates));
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

std::string QpRow::peer_name() const {
    if (peer.family == Address::Family::none) return "";
    return peer.port != 0 ? peer.to_string() : peer.host();
}

std::vector<std::byte> Snapshot::emit() const {
    const Preamble preamble{process, static_cast<std::uint32_t>(counts.size()),
                            static_cast<std::uint32_t>(qps.size())};
    std::vector<std::byte> bytes;
    for (const ByteView part : {ByteView{std::as_bytes(std::span{&preamble, 1})},
                                std::as_bytes(std::span{counts}), std::as_bytes(std::span{qps})}) {
        bytes.insert(bytes.end(), part.begin(), part.end());
    }
    return bytes;
}

std::optional<Snapshot> Snapshot::parse(ByteView bytes) {
    Preamble preamble;
    if (bytes.size() < sizeof preamble) return std::nullopt;
    bytes = take(bytes, std::span{&preamble, 1});
    if (bytes.size() != preamble.counts * sizeof(DeviceCount) + preamble.qps * sizeof(QpRow))
        return std::nullopt;
    Snapshot snapshot{preamble.process, std::vector<DeviceCount>(preamble.counts),
                      std::vector<QpRow>(preamble.qps)};
    take(take(bytes, std::span{snapshot.counts}), std::span{snapshot.qps});
    return snapshot;
}

QpCounters Snapshot::counters_of(std::uint64_t identity) const {
    const auto row = std::ranges::lower_bound(qps, identity, {}, &QpRow::identity);
    return row != qps.end() && row->identity == identity ? row->counters : QpCounters{};
}

Tally outbound(const QpCounters& counters) {
    return sum(counters, {Traffic::send, Traffic::write, Traffic::peer_read, Traffic::peer_atomic});
}

Tally inbound(const QpCounters& counters) {
    return sum(counters, {Traffic::receive, Traffic::peer_write, Traffic::read, Traffic::atomic});
}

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
    Json objects;
    for (std::size_t i = 0; i < object_names.size(); ++i)
        objects.count(object_names.at(i), process.objects.at(i));
    Json counts;
    for (const DeviceCount& count : now.counts) counts.count(count.name.text(), count.value);
    std::string qps;
    for (const QpRow& qp : now.qps) {
        if (!qps.empty()) qps += ',';
        qps += json_of(qp, Rates::between(before.counters_of(qp.identity), qp.counters, seconds)).str();
    }
    return Json{}
               .count("pid", process.pid)
               .text("program", process.program.text())
               .text("protocol", process.protocol_name())
               .text("transport", process.transport_name())
               .real("seconds", seconds_between({}, now))
               .real("interval", seconds)
               .object("objects", objects)
               .count("registered_bytes", process.registered_bytes)
               .object("totals", json_of(process.totals))
               .object("rates", json_of(Rates::between(before.process.totals, process.totals, seconds)))
               .object("device", counts)
               .raw("qps", '[' + qps + ']')
               .str() +
           '\n';
}

}  // namespace weft::stats
