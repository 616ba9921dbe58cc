// Everything a user can set, with its default.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>

#include "core/base/log.hpp"
#include "core/base/result.hpp"

namespace weft {

inline constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

enum class ProtocolKind : std::uint8_t { iwarp, roce, automatic };
enum class TransportKind : std::uint8_t { sockets, dpdk, automatic };
enum class Poller : std::uint8_t { automatic, io_uring, epoll };
enum class MappingCheck : std::uint8_t { automatic, proc_maps };
enum class QueueRounding : std::uint8_t { exact, power_of_two_minus_one };
// Devices that cannot resize an SRQ differ in the errno that they give.
enum class SrqResize : std::uint8_t { supported, eopnotsupp, einval };
enum class Alignment : std::uint8_t { best_effort, strict };
enum class PortMapperQuery : std::uint8_t { never, when_refused, first };

constexpr const char* name_of(ProtocolKind kind) {
    return kind == ProtocolKind::iwarp ? "iwarp" : kind == ProtocolKind::roce ? "roce" : "auto";
}
constexpr const char* name_of(TransportKind kind) {
    return kind == TransportKind::dpdk ? "dpdk" : kind == TransportKind::sockets ? "sockets" : "auto";
}

// The ready-to-receive messages of RFC 6581 §9.2. An empty set means no peer-to-peer mode.
struct RtrSet {
    bool send = false;
    bool write = false;
    bool read = false;

    [[nodiscard]] bool any() const { return send || write || read; }
    bool operator==(const RtrSet&) const = default;
};

struct MpaSettings {
    std::uint32_t revision = 2;      // We ask for this revision, and accept no higher one.
    bool crc = true;                 // CRCs are used if either side asks for them.
    bool markers = false;            // This asks for markers. We always send them when asked.
    RtrSet rtr{.read = true};        // We offer these types. As responder we grant any.
    bool rtr_in_revision_1 = false;  // Send the RTR unnegotiated, as Chelsio's peer2peer option does.
    std::uint32_t max_fpdu = 0;      // It is 136 to 65535 bytes, or 0 to follow the MSS.
    Alignment align = Alignment::best_effort;
    std::chrono::milliseconds setup_timeout{10'000};
    std::chrono::milliseconds keepalive{30'000};  // With 0, an idle connection is never probed.
    std::chrono::milliseconds redial{250};
    std::chrono::milliseconds settle{0};  // We wait this long before our first FPDU.
};

struct PortMapperSettings {
    PortMapperQuery query = PortMapperQuery::when_refused;
    bool answer = true;
};

struct DpdkSettings {
    std::string device;
    std::string address;  // It includes the length of its prefix.
    std::string gateway;
    std::string eal;
    std::uint32_t mtu = 1500;
    std::uint32_t vlan = 0;
    bool offloads = true;
    std::uint32_t window = 256 * 1024;
    std::chrono::milliseconds timeout{30'000};
    std::uint32_t spin_us = 0;
    bool catch_signals = false;
};

struct RoceSettings {
    static constexpr std::uint32_t well_known_port = 4791;

    std::uint32_t udp_port = well_known_port;
    std::uint32_t max_processes = 64;  // The limit is 250, since one byte of a QP number tells them apart.
    bool gso = true;
    std::chrono::milliseconds setup_timeout{20'000};
    std::chrono::milliseconds redial{250};
    std::chrono::milliseconds keepalive{30'000};  // With 0, a dead or silent peer is never given up.
};

struct TraceSettings {
    std::string file;
    std::uint64_t snap_length = unlimited;
    std::uint64_t max_size = std::uint64_t{1} << 30;
};

// Which of a series, counted from 1, a fault strikes: those from `first` to `last`, or each by chance.
struct Occasions {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    double percent = 0;

    [[nodiscard]] bool any() const { return first != 0 || percent > 0; }
};

struct FaultSettings {
    std::uint64_t seed = 1;
    Occasions drop;
    Occasions delay;
    Occasions corrupt;
    Occasions cut;
    Occasions registration;
    Occasions completion;
    std::chrono::milliseconds delay_time{100};
    std::uint32_t status = 21;  // IBV_WC_GENERAL_ERR

    [[nodiscard]] bool strike_messages() const {
        return drop.any() || delay.any() || corrupt.any() || cut.any();
    }
};

struct LinkSettings {
    std::chrono::microseconds delay{0};
    std::chrono::microseconds jitter{0};
    std::uint64_t rate = unlimited;  // It is in bits a second.

    [[nodiscard]] bool any() const { return delay.count() != 0 || jitter.count() != 0 || rate != unlimited; }
};

struct CheckSettings {
    bool enabled = false;
    bool fail = false;   // This turns checking on too.
    std::string ignore;  // Names of findings, with commas between.
};

struct StatSettings {
    bool live = true;
    std::string file;
};

struct Settings {
    std::string profile;  // Only messages use the profile's name.
    log::Level log = log::Level::warn;
    ProtocolKind protocol = ProtocolKind::automatic;
    std::string device;  // `devices_of` reads it.
    TransportKind transport = TransportKind::automatic;
    Poller poller = Poller::automatic;
    MappingCheck mapping_check = MappingCheck::automatic;
    bool guard_memory = false;
    bool strict = false;

    std::uint32_t max_pd = 65'536;
    std::uint32_t max_cq = 65'536;
    std::uint32_t max_qp = 32'768;
    std::uint32_t max_srq = 32'768;    // 0 turns SRQs off.
    std::uint32_t max_mr = 2'097'152;  // With max_mw, at most 2^23: half the STag indexes stay free.
    std::uint32_t max_mw = 1'048'576;  // 0 turns windows off.

    std::uint32_t max_qp_wr = 32'767;
    std::uint32_t max_srq_wr = 32'767;
    std::uint32_t max_cqe = 4'194'303;
    std::uint32_t max_send_sge = 32;  // The three SGE limits are at most 32.
    std::uint32_t max_recv_sge = 32;
    std::uint32_t max_read_sge = 32;
    std::uint32_t max_inline_data = 1024;
    std::uint32_t max_ird = 128;  // These two are at most 255: librdmacm has 8 bits for them.
    std::uint32_t max_ord = 128;
    std::uint32_t max_private_data = 512;  // This includes revision 2's four bytes.
    QueueRounding queue_rounding = QueueRounding::exact;

    std::uint64_t max_mr_size = unlimited;
    std::uint64_t max_registered_bytes = unlimited;
    std::uint32_t max_fast_reg_pages = 256;
    std::uint64_t page_sizes = 0xffff'f000;  // A bit for each size that a page list may use: 4 KiB to 2 GiB.

    SrqResize srq_resize = SrqResize::supported;
    bool atomics = true;
    bool immediate_data = true;
    bool on_demand_paging = true;
    bool cq_moderation = true;

    MpaSettings mpa;
    PortMapperSettings port_mapper;
    DpdkSettings dpdk;
    RoceSettings roce;
    TraceSettings trace;
    FaultSettings fault;
    LinkSettings link;
    CheckSettings check;
    StatSettings stat;
};

}  // namespace weft
