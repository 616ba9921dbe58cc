#include "core/settings/setting_table.hpp"

#include <fmt/core.h>
#include <infiniband/verbs.h>

#include "core/network/address.hpp"
#include "core/settings/devices.hpp"
#include "core/settings/findings.hpp"
#include "core/settings/setting_kinds.hpp"
#include "core/settings/spelling.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;
using namespace kind;

constexpr std::uint64_t most_objects = 1 << 23;
constexpr std::uint64_t most_entries = 1 << 20;

template <typename Member, typename Kind>
Setting make_row(std::string_view key, Member& (*writable)(Settings&),
                 const Member& (*readable)(const Settings&), const Kind& kind, std::string_view help) {
    Setting row{.key = key, .help = help, .accepts = kind.accepts()};
    if constexpr (requires { kind.words(); }) row.words = kind.words();
    row.read = [=](Settings& settings, std::string_view text) {
        const auto value = kind.parse(text);
        if (value) writable(settings) = static_cast<Member>(*value);
        return value.has_value();
    };
    row.show = [=](const Settings& settings) {
        return kind.show(static_cast<typename Kind::Value>(readable(settings)));
    };
    return row;
}

bool is_subnet(std::string_view text) { return Subnet::parse(text).has_value(); }

bool is_ipv4(std::string_view text) {
    return Address::parse(text).value_or(Address{}).family == Address::Family::ipv4;
}

constexpr std::string_view devices_accepted =
    "up to 32 of NAME[:PROTOCOL][@INTERFACE], such as mlx5_0:roce@eth0, with different names of letters, "
    "digits, _, - and .";

bool names_devices(std::string_view text) { return parse_devices(text, {}).has_value(); }

bool names_findings(std::string_view text) {
    return std::ranges::all_of(split(text, ","), [](auto name) { return finding_named(name).has_value(); });
}

std::string_view findings_accepted() {
    static const std::string text =
        "any of " +
        join(std::vector<std::string>{finding_names.begin(), finding_names.end()}, ", ", " and ") +
        ", with commas between";
    return text;
}

// ROW(member, kind, help). The member's path is the key.
#define ROW(member, ...)                                             \
    make_row(                                                        \
        #member, +[](Settings& all) -> auto& { return all.member; }, \
        +[](const Settings& all) -> auto& { return all.member; }, __VA_ARGS__)

// After a change here, `weft settings --markdown` prints the new table for docs/settings.md.
std::vector<Setting> device_rows() {
    return {
        ROW(profile, Text{"a name from `weft profiles`, or a file"}, "The device whose limits apply."),
        ROW(log,
            Choice{{"off", log::Level::off},
                   {"error", log::Level::error},
                   {"warn", log::Level::warn},
                   {"info", log::Level::info},
                   {"debug", log::Level::debug}},
            "How much weft writes to standard error."),
        ROW(protocol,
            Choice{{"auto", ProtocolKind::automatic},
                   {"iwarp", ProtocolKind::iwarp},
                   {"roce", ProtocolKind::roce}},
            "The protocol on the wire. auto is iWARP for rdma_cm's connections, and RoCEv2 for other QPs."),
        ROW(device, Text{devices_accepted, names_devices},
            "The devices that a process sees. Without any, there is one, weft0."),
        ROW(transport,
            Choice{{"auto", TransportKind::automatic},
                   {"sockets", TransportKind::sockets},
                   {"dpdk", TransportKind::dpdk}},
            "What carries the protocol. auto takes shared memory to weft on this host, and otherwise "
            "sockets."),
        ROW(poller,
            Choice{{"auto", Poller::automatic}, {"io_uring", Poller::io_uring}, {"epoll", Poller::epoll}},
            "How ready sockets are read. io_uring reads many with one system call; auto is epoll."),
        ROW(mapping_check, Choice{{"auto", MappingCheck::automatic}, {"proc_maps", MappingCheck::proc_maps}},
            "How registration checks that memory is mapped. auto takes PROCMAP_QUERY from Linux 6.11."),
        ROW(guard_memory, Switch{},
            "Also catch memory that goes away unseen by the C library, at one system call a packet."),
        ROW(strict, Switch{}, "Be the least forgiving card that the specifications allow."),

        ROW(max_pd, Number{1, most_objects}, "Protection domains."),
        ROW(max_cq, Number{1, most_objects}, "Completion queues."),
        ROW(max_qp, Number{1, most_objects}, "Queue pairs."),
        ROW(max_srq, Number{0, most_objects}, "Shared receive queues. 0 removes the feature."),
        ROW(max_mr, Number{1, most_objects}, "Memory regions."),
        ROW(max_mw, Number{0, most_objects}, "Memory windows. 0 removes the feature."),

        ROW(max_qp_wr, Number{1, most_entries}, "Requests in a send or receive queue."),
        ROW(max_srq_wr, Number{1, most_entries}, "Requests in a shared receive queue."),
        ROW(max_cqe, Number{1, 4 * most_entries - 1}, "Entries in a completion queue."),
        ROW(max_send_sge, Number{1, 32}, "Scatter/gather entries in a Send or Write."),
        ROW(max_recv_sge, Number{1, 32}, "Scatter/gather entries in a receive."),
        ROW(max_read_sge, Number{1, 32}, "Scatter/gather entries in a Read."),
        ROW(max_inline_data, Size{0, 1024}, "Bytes in an inline request."),
        ROW(max_ird, Number{1, 255}, "Reads and atomics that a queue pair serves at once."),
        ROW(max_ord, Number{1, 255}, "Reads and atomics that a queue pair has outstanding."),
        ROW(max_private_data, Size{4, 512},
            "Private data in an MPA set-up frame, with the four bytes that revision 2 takes."),
        ROW(queue_rounding,
            Choice{{"exact", QueueRounding::exact},
                   {"power_of_two_minus_one", QueueRounding::power_of_two_minus_one}},
            "Whether a queue gets the size asked for, or the next of the form 2^n-1."),

        ROW(max_mr_size, Size{1, unlimited}, "Bytes in one memory region."),
        ROW(max_registered_bytes, Size{0, unlimited}, "Bytes in all of a process's regions together."),
        ROW(max_fast_reg_pages, Number{1, most_entries}, "Pages in a fast-registration list."),
        ROW(page_sizes, PageSizes{}, "The page sizes that a fast-registration list may use."),

        ROW(srq_resize,
            Choice{{"supported", SrqResize::supported},
                   {"eopnotsupp", SrqResize::eopnotsupp},
                   {"einval", SrqResize::einval}},
            "Whether a shared receive queue can be resized, or the error that the attempt gives."),
        ROW(atomics, Switch{}, "Fetch-and-add and compare-and-swap."),
        ROW(immediate_data, Switch{}, "Requests with immediate data."),
        ROW(on_demand_paging, Switch{}, "Regions registered with IBV_ACCESS_ON_DEMAND."),
        ROW(cq_moderation, Switch{}, "Event moderation by ibv_modify_cq."),

        ROW(check.enabled, Switch{}, "Report the program's mistakes with verbs, as --check does."),
        ROW(check.fail, Switch{}, "Check, and turn an exit status of 0 into 66 if there were findings."),
        ROW(check.ignore, Text{findings_accepted(), names_findings}, "Findings that are not reported."),
        ROW(stat.live, Switch{}, "Answer `weft stat`, from a thread that sleeps until it is asked."),
        ROW(stat.file, Text{"a file name"},
            "At exit, each process that opened the device appends its counters here, as one line of JSON."),
    };
}

// The table is in two parts only for its length: a row stands beside the others of its group.
std::vector<Setting> wire_rows() {
    return {
        ROW(mpa.revision, Number{1, 2}, "The MPA revision to ask for, and the highest to accept."),
        ROW(mpa.crc, Switch{}, "Ask for CRCs. They are used if either side asks."),
        ROW(mpa.markers, Switch{}, "Ask for markers. A peer that asks always gets them."),
        ROW(mpa.rtr, RtrTypes{},
            "The ready-to-receive messages to offer. none turns peer-to-peer mode off. A responder grants "
            "any."),
        ROW(mpa.rtr_in_revision_1, Switch{},
            "Send the ready-to-receive message in revision 1 too, as Chelsio's peer2peer option does."),
        ROW(mpa.max_fpdu, Size{.least = 136, .most = 65'535, .zero_is_auto = true},
            "The largest FPDU to send. auto follows TCP's segment size."),
        ROW(mpa.align, Choice{{"best_effort", Alignment::best_effort}, {"strict", Alignment::strict}},
            "strict ends a TCP record after each FPDU, so that each starts a segment."),
        ROW(mpa.setup_timeout, Time{1ms, 1h},
            "How long connection set-up, or an orderly close, waits for the peer."),
        ROW(mpa.keepalive, Time{0ms, 24h},
            "How long the host of an idle connection's peer may stay silent, on kernel sockets. It counts in "
            "whole seconds, from 2. 0 probes no host."),
        ROW(mpa.redial, Time{0ms, 1h},
            "How long to try a refused connection again before reporting REJECTED. perftest connects just "
            "before its server listens."),
        ROW(mpa.settle, Time{0ms, 10s},
            "How long an initiator waits before its first FPDU. Linux siw can overlook one that comes at "
            "once."),

        ROW(port_mapper.query,
            Choice{{"never", PortMapperQuery::never},
                   {"when_refused", PortMapperQuery::when_refused},
                   {"first", PortMapperQuery::first}},
            "When to ask the peer's iWARP port mapper (UDP 3935) for the port to connect to."),
        ROW(port_mapper.answer, Switch{}, "Whether listeners that are not on loopback answer such queries."),

        ROW(roce.udp_port, Number{1, 65'535},
            "The UDP port that RoCE packets go to. Every peer must use the same."),
        ROW(roce.max_processes, Number{1, 250},
            "Processes of one host that share that port. The first to start decides."),
        ROW(roce.gso, Switch{},
            "Hand the kernel many packets as one. Turn it off to capture them one by one."),
        ROW(roce.setup_timeout, Time{1ms, 1h}, "How long the connection manager waits for a silent peer."),
        ROW(roce.redial, Time{0ms, 1h},
            "How long to repeat a request that finds no listener before reporting REJECTED."),
        ROW(roce.keepalive, Time{0ms, 24h},
            "How long another host may stay silent before rdma_cm disconnects. 0 watches no peer."),

        ROW(dpdk.device, Text{"a PCI address or a virtual device, with the driver's arguments"},
            "The DPDK port: 0000:03:00.4, or net_af_packet0,iface=veth0."),
        ROW(dpdk.address, Text{"an IPv4 address with its prefix length, such as 192.0.2.2/24", is_subnet},
            "The port's address. The DPDK transport has no IPv6."),
        ROW(dpdk.gateway, Text{"an IPv4 address", is_ipv4}, "The router to other networks."),
        ROW(dpdk.mtu, Number{576, 9600}, "The largest IPv4 packet."),
        ROW(dpdk.vlan, Number{0, 4094}, "The VLAN id that frames are tagged with, or 0 for no tag."),
        ROW(dpdk.eal, Text{"arguments separated by blanks"}, "More arguments for DPDK's EAL."),
        ROW(dpdk.offloads, Switch{}, "Use the port's checksums and segmentation, if it has them."),
        ROW(dpdk.window, Size{32 << 10, 64 << 20}, "Bytes in flight in each direction of a connection."),
        ROW(dpdk.timeout, Time{1s, 24h}, "How long a peer may stay silent before its connection fails."),
        ROW(dpdk.spin_us, Number{0, 10'000'000},
            "Microseconds for which the background thread spins after traffic, before it begins to nap."),
        ROW(dpdk.catch_signals, Switch{},
            "Tell the peers before SIGHUP, SIGINT or SIGTERM ends a program that has no handler for it."),

        ROW(trace.file, Text{"a file's name, in which %p stands for the process ID"},
            "Record packets and verbs events there, as pcapng."),
        ROW(trace.snap_length, Size{128, unlimited}, "Bytes of each packet that a trace keeps."),
        ROW(trace.max_size, Size{4096, unlimited}, "The size at which a process's trace stops."),

        ROW(link.delay, LinkTime{10us}, "How long all that the process sends is under way."),
        ROW(link.jitter, LinkTime{1us}, "How far that may vary, up or down. Nothing is reordered."),
        ROW(link.rate, BitRate{}, "How fast the process can send, over all its QPs."),

        ROW(fault.seed, Number{0, unlimited},
            "Decides the faults that strike by chance, which bit flips, the jitter, and strict's delays."),
        ROW(fault.drop, When{}, "The messages to lose, of those that the process sends."),
        ROW(fault.delay, When{}, "The messages to hold back, with all that follows on their connections."),
        ROW(fault.delay_time, Time{1ms, 1h}, "How long they are held."),
        ROW(fault.corrupt, When{}, "The messages in which to flip one bit."),
        ROW(fault.cut, When{}, "The messages after which their connection breaks."),
        ROW(fault.registration, When{}, "The memory registrations that fail with ENOMEM."),
        ROW(fault.completion, When{}, "The completions that fail, and put their QP in the error state."),
        ROW(fault.status,
            Choice{{"general_err", IBV_WC_GENERAL_ERR},
                   {"fatal_err", IBV_WC_FATAL_ERR},
                   {"loc_len_err", IBV_WC_LOC_LEN_ERR},
                   {"loc_prot_err", IBV_WC_LOC_PROT_ERR},
                   {"rem_access_err", IBV_WC_REM_ACCESS_ERR},
                   {"rem_op_err", IBV_WC_REM_OP_ERR},
                   {"retry_exc_err", IBV_WC_RETRY_EXC_ERR},
                   {"rnr_retry_exc_err", IBV_WC_RNR_RETRY_EXC_ERR},
                   {"wr_flush_err", IBV_WC_WR_FLUSH_ERR}},
            "The status of those completions."),
    };
}

#undef ROW

std::vector<Setting> make_table() {
    std::vector<Setting> table = device_rows();
    for (Setting& row : wire_rows()) table.push_back(std::move(row));
    return table;
}

}  // namespace

std::string Setting::variable() const {
    std::string name = "WEFT_";
    for (const char letter : key) {
        const bool lower = letter >= 'a' && letter <= 'z';
        name += letter == '.' ? '_' : static_cast<char>(lower ? letter - 'a' + 'A' : letter);
    }
    return name;
}

Result<void, std::string> Setting::assign(Settings& settings, std::string_view text) const {
    if (read(settings, trim(text))) return {};
    return failure(
        fmt::format("{} cannot be '{}': it takes {}{}", key, text, accepts, did_you_mean(text, words)));
}

std::span<const Setting> setting_table() {
    static const std::vector<Setting> table = make_table();
    return table;
}

Result<const Setting*, std::string> find_setting(std::string_view key) {
    std::vector<std::string> keys;
    for (const Setting& setting : setting_table()) {
        if (setting.key == key) return &setting;
        keys.emplace_back(setting.key);
    }
    std::string advice = did_you_mean(key, keys);
    // In TOML, a key that was meant for the top level falls into whichever table was opened last.
    if (const std::size_t dot = key.rfind('.'); advice.empty() && dot != std::string_view::npos) {
        advice = did_you_mean(key.substr(dot + 1), keys);
    }
    if (advice.empty()) advice = "; `weft settings` lists them";
    return failure(fmt::format("there is no setting '{}'{}", key, advice));
}

Result<void, std::string> check_together(const Settings& settings) {
    if (settings.max_mr + settings.max_mw > most_objects) {
        return failure(fmt::format("max_mr is {} and max_mw is {}, but together they may not exceed {}",
                                   settings.max_mr, settings.max_mw, most_objects));
    }
    return {};
}

}  // namespace weft
