// What `weft stat` shows of a process at one moment, and how it gets from the process to the command.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/network/address.hpp"
#include "core/queues/counters.hpp"
#include "core/settings/settings.hpp"

namespace weft::stats {

// A name is cut to fit, and padded with zeros.
struct Name {
    std::array<char, 64> letters{};

    static Name of(std::string_view text);
    // Returns printable ASCII, with \xNN for any other byte.
    [[nodiscard]] std::string text() const;
};

struct Depth {
    std::uint32_t used = 0;
    std::uint32_t capacity = 0;
};

struct QpRow {
    std::uint64_t identity = 0;  // Unlike the number, it is never reused.
    std::uint32_t number = 0;
    std::uint32_t type = 0;
    std::uint32_t state = 0;
    std::uint32_t peer_qp = 0;  // Only RoCE knows it.
    Address peer;
    std::uint32_t has_srq = 0;
    Depth send_queue;
    Depth receive_queue;
    Depth send_cq;
    Depth receive_cq;
    DataPath path{};
    ProtocolKind protocol{};
    Name device;
    std::uint32_t send_psn = 0;
    QpCounters counters;

    [[nodiscard]] std::string_view type_name() const;
    [[nodiscard]] std::string_view state_name() const;
    // These two return an empty string if the QP has no peer.
    [[nodiscard]] std::string_view path_name() const;
    [[nodiscard]] std::string peer_name() const;
};

// An object other than a QP, as `rdma resource` shows it.
struct ResourceRow {
    enum class Kind : std::uint8_t { pd, cq, mr, srq, context, cm_id };

    Name device;
    Kind kind{};
    std::uint8_t state = 0;  // An id's, as Linux numbers them.
    std::uint16_t port_space = 0;
    std::uint32_t users = 0;
    std::uint64_t size = 0;  // A CQ's entries, or a region's bytes.
    std::uint32_t key = 0;   // A region's key, or the number of an id's QP.
    std::uint32_t qp_type = 0;
    Address local;
    Address remote;
};

struct DeviceCount {
    Name name;
    std::uint64_t value = 0;
};

// The names are in the order of `ObjectKind`.
inline constexpr auto object_names =
    std::to_array<std::string_view>({"qp", "mw", "mr", "srq", "cq", "ah", "pd"});

struct Overview {
    std::uint32_t pid = 0;
    ProtocolKind protocol{};
    TransportKind transport{};
    Name program;
    std::uint64_t nanoseconds = 0;  // The time since the process first used the device.
    std::array<std::uint32_t, object_names.size()> objects{};
    std::uint64_t registered_bytes = 0;
    QpCounters totals;  // The totals include the QPs that have been destroyed.

    [[nodiscard]] std::string_view protocol_name() const { return name_of(protocol); }
    [[nodiscard]] std::string_view transport_name() const { return name_of(transport); }
};

struct Snapshot {
    Overview process;
    std::vector<DeviceCount> counts;
    std::vector<QpRow> qps;              // The QPs are in the order of their identities.
    std::vector<ResourceRow> resources;  // They are there only on request.

    // The bytes are in this machine's own layout, which `Mailbox::version` names.
    [[nodiscard]] std::vector<std::byte> emit() const;
    static std::optional<Snapshot> parse(ByteView bytes);
    // Returns zeros if the QP is not in this snapshot.
    [[nodiscard]] QpCounters counters_of(std::uint64_t identity) const;
};

Tally outbound(const QpCounters& counters);
Tally inbound(const QpCounters& counters);

// Each rate is per second.
struct Rates {
    double bytes_out = 0;
    double bytes_in = 0;
    double messages_out = 0;
    double messages_in = 0;

    static Rates between(const QpCounters& before, const QpCounters& after, double seconds);
};

double seconds_between(const Snapshot& before, const Snapshot& after);

// Returns one line. The rates are those since `before`, which for the whole run is an empty snapshot.
std::string to_json(const Snapshot& before, const Snapshot& now);

// The start of a memfd that a process keeps open. The command opens it through /proc/PID/fd, so the kernel
// decides who may, and it goes when the process does. Both words are futexes.
struct Mailbox {
    static constexpr const char* file_name = "weft-stat";
    static constexpr std::uint32_t current_version = 3;
    static constexpr std::size_t snapshot_offset = 1024;

    std::uint32_t version;
    std::atomic<std::uint32_t> asked;     // The command adds one, while it holds the file's lock.
    std::atomic<std::uint32_t> answered;  // It catches up with `asked` once the snapshot has been written.
    std::uint32_t snapshot_size;          // It is 0 if the snapshot could not be written.
    std::atomic<bool> wants_resources;
    // With this, the question is a `Change` in `text`. The answer leaves there why it was refused, or
    // nothing.
    std::atomic<bool> has_change;
    std::array<char, 960> text;

    [[nodiscard]] std::string read_text() const {
        const std::string all{text.begin(), text.end()};
        return all.substr(0, all.find('\0'));
    }
    void write_text(std::string_view words) { text.at(words.copy(text.data(), text.size() - 1)) = '\0'; }
};
static_assert(sizeof(Mailbox) <= Mailbox::snapshot_offset);

}  // namespace weft::stats
