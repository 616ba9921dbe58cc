#include "tools/cli/stat/text.hpp"

#include <fmt/core.h>

#include "core/settings/spelling.hpp"
#include "tools/cli/table.hpp"

namespace weft::stats {
namespace {

std::string in_units(double bytes) {
    if (bytes < 1024) return fmt::format("{:.0f}B", bytes);
    std::string_view units = "KMGTPE";
    for (bytes /= 1024; bytes >= 1024 && units.size() > 1; units.remove_prefix(1)) bytes /= 1024;
    return fmt::format("{:.1f}{}iB", bytes, units.front());
}

std::string in_units(std::uint64_t bytes) { return in_units(static_cast<double>(bytes)); }

std::string text_of(Depth depth) { return fmt::format("{}/{}", depth.used, depth.capacity); }

TableRow with_counters(TableRow row, const QpCounters& counters, const Rates& rates) {
    row.insert(
        row.end(),
        {in_units(outbound(counters).bytes), in_units(inbound(counters).bytes), in_units(rates.bytes_out),
         in_units(rates.bytes_in), fmt::format("{:.0f}", rates.messages_out + rates.messages_in),
         std::to_string(counters.retransmissions), std::to_string(counters.errors + counters.fatal_events)});
    return row;
}

std::string qp_table(const Snapshot& before, const Snapshot& now) {
    const double seconds = seconds_between(before, now);
    std::vector<TableRow> rows{{"QP", "TYPE", "STATE", "PEER", "PATH", "SQ", "RQ", "SCQ", "RCQ", "OUT", "IN",
                                "OUT/s", "IN/s", "MSG/s", "RETRANS", "ERRORS"}};
    for (const QpRow& qp : now.qps) {
        std::string peer = qp.peer_name();
        if (qp.peer_qp != 0) peer += fmt::format("#{}", qp.peer_qp);
        rows.push_back(with_counters(
            {std::to_string(qp.number), std::string{qp.type_name()}, std::string{qp.state_name()},
             peer.empty() ? "-" : peer, qp.path_name().empty() ? "-" : std::string{qp.path_name()},
             text_of(qp.send_queue), (qp.has_srq != 0 ? "srq:" : "") + text_of(qp.receive_queue),
             text_of(qp.send_cq), text_of(qp.receive_cq)},
            qp.counters, Rates::between(before.counters_of(qp.identity), qp.counters, seconds)));
    }
    rows.push_back(with_counters({"total", "", "", "", "", "", "", "", ""}, now.process.totals,
                                 Rates::between(before.process.totals, now.process.totals, seconds)));
    return '\n' + as_table(rows, 5);
}

std::string traffic_table(const QpCounters& totals) {
    std::vector<TableRow> rows{{"OPERATION", "MESSAGES", "BYTES"}};
    for (std::size_t i = 0; i < traffic_names.size(); ++i) {
        const Tally& tally = totals.traffic.at(i);
        if (tally.messages == 0 && tally.bytes == 0) continue;
        rows.push_back(
            {std::string{traffic_names.at(i)}, std::to_string(tally.messages), std::to_string(tally.bytes)});
    }
    return rows.size() > 1 ? '\n' + as_table(rows, 1) : "";
}

std::string nonzero_counters(const Snapshot& now) {
    std::vector<std::string> words;
    const auto add = [&](std::string_view name, std::uint64_t value) {
        if (value != 0) words.push_back(fmt::format("{} {}", name, value));
    };
    const QpCounters& totals = now.process.totals;
    add("errors", totals.errors);
    add("flushed", totals.flushed);
    add("fatal_events", totals.fatal_events);
    add("no_receive", totals.no_receive);
    std::string text = words.empty() ? "" : "QPs: " + join(words, ", ") + '\n';
    words.clear();
    for (const DeviceCount& count : now.counts) add(count.name.text(), count.value);
    if (!words.empty()) text += "device: " + join(words, ", ") + '\n';
    return text.empty() ? text : '\n' + text;
}

}  // namespace

std::string to_text(const Snapshot& before, const Snapshot& now) {
    const Overview& process = now.process;
    std::vector<std::string> objects;
    for (std::size_t i = 0; i < object_names.size(); ++i) {
        if (process.objects.at(i) != 0)
            objects.push_back(fmt::format("{} {}", process.objects.at(i), object_names.at(i)));
    }
    return fmt::format("{} (pid {}): {} on {}, for {:.1f} s\n{}; {} registered\n", process.program.text(),
                       process.pid, process.protocol_name(), process.transport_name(),
                       seconds_between({}, now), objects.empty() ? "no objects" : join(objects, ", "),
                       in_units(process.registered_bytes)) +
           qp_table(before, now) + traffic_table(process.totals) + nonzero_counters(now);
}

}  // namespace weft::stats
