// Brings a port up, with the offloads that it has, and takes it down.
#include <rte_dev.h>
#include <rte_ethdev.h>

#include <mutex>

#include "transport/dpdk/driver_descriptors.hpp"
#include "transport/dpdk/eal.hpp"
#include "transport/dpdk/messages.hpp"
#include "transport/dpdk/nic.hpp"

namespace weft::transport::dpdk {
namespace {

using namespace std::chrono_literals;

// The pool holds more mbufs than the rings, AF_XDP's larger ones and our own queues can together.
constexpr unsigned pool_size = 8191;
constexpr unsigned pool_cache_size = 256;
constexpr std::uint16_t receive_descriptors = 1024;
constexpr std::uint16_t transmit_descriptors = 1024;
constexpr std::size_t max_unsegmented = std::size_t{32} * 1024;
constexpr std::size_t frame_overhead = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
constexpr Duration link_timeout = 20s;

constexpr std::uint64_t receive_checksums = RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
constexpr std::uint64_t transmit_checksums = RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
constexpr std::uint64_t segmentation = RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS;

bool has_all(std::uint64_t offloads, std::uint64_t wanted) { return (offloads & wanted) == wanted; }

std::uint64_t choose_transmit_offloads(std::uint64_t offered) {
    if (!has_all(offered, transmit_checksums)) return 0;
    if (!has_all(offered, segmentation)) return transmit_checksums;
    return transmit_checksums | segmentation | (offered & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
}

auto driver_failure(const Device& device, std::string_view step) {
    std::string_view advice = "check dpdk.device, and set log to debug for more";
    if (device.kind == Device::Kind::af_xdp)
        advice = "it needs root, and no other XDP program on the interface";
    return failure(fmt::format("cannot {} {} ({}): {}", step, device.name, messages::take_errors(), advice));
}

}  // namespace

Result<std::unique_ptr<Nic>, std::string> Nic::open(const Device& device, const DpdkSettings& settings,
                                                    sys::Descriptor claim) {
    auto nic = std::make_unique<Nic>(device, std::move(claim));
    WEFT_TRY(nic->attach());
    WEFT_TRY(nic->configure(settings));
    WEFT_TRY(nic->start());
    return nic;
}

Result<void, std::string> Nic::attach() {
    const bool pci = device_.kind == Device::Kind::pci;
    if (!pci) (void)messages::take_errors();
    std::uint16_t port = 0;
    // EAL has attached a PCI device as it started.
    if (rte_eth_dev_get_port_by_name(device_.name.c_str(), &port) != 0 &&
        (rte_dev_probe(device_.devargs().c_str()) != 0 ||
         rte_eth_dev_get_port_by_name(device_.name.c_str(), &port) != 0)) {
        if (!pci) return driver_failure(device_, "create");
        return failure(
            fmt::format("no driver took {} ({}): weft has {}, and `meson configure -Ddpdk_drivers=` "
                        "chooses others",
                        device_.name, messages::take_errors(), WEFT_DPDK_DRIVERS));
    }
    port_ = port;
    queue_locks_ = &queue_locks_of(port);
    return {};
}

Result<void, std::string> Nic::configure(const DpdkSettings& settings) {
    const std::uint16_t port = *port_;
    rte_eth_dev_info info{};
    if (rte_eth_dev_info_get(port, &info) != 0) return driver_failure(device_, "query");

    rte_eth_conf conf{};
    // These two drivers claim 1500 as their limit, but carry whatever fits their buffers.
    if (device_.kind != Device::Kind::memif && device_.kind != Device::Kind::af_packet) {
        const std::size_t max_mtu = std::min<std::size_t>(info.max_mtu, info.max_rx_pktlen - frame_overhead);
        if (settings.mtu > max_mtu) {
            return failure(
                fmt::format("dpdk.mtu is {}, but {} takes at most {}", settings.mtu, device_.name, max_mtu));
        }
        conf.rxmode.mtu = settings.mtu;
    }
    if (settings.offloads) {
        conf.rxmode.offloads = info.rx_offload_capa & receive_checksums;
        conf.txmode.offloads = choose_transmit_offloads(info.tx_offload_capa);
    }
    if (settings.vlan != 0) {
        const auto tag = tcpip::VlanTag{static_cast<std::uint16_t>(settings.vlan)}.bytes();
        tag_.assign(tag.begin(), tag.end());
        // A virtual function is given only the VLANs that it asks for.
        conf.rxmode.offloads |= info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    }
    // The tap driver refuses to make segments whose Ethernet header does not fit within its MTU as well.
    if (device_.kind == Device::Kind::tap) {
        conf.rxmode.mtu = std::max<std::uint32_t>(settings.mtu, RTE_ETHER_MTU);
        if (settings.mtu + RTE_ETHER_HDR_LEN + tag_.size() > conf.rxmode.mtu)
            conf.txmode.offloads &= ~segmentation;
    }
    offloads_.checksum = has_all(conf.txmode.offloads, transmit_checksums);
    offloads_ip_checksum_ = has_all(conf.txmode.offloads, RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
    if (has_all(conf.txmode.offloads, segmentation)) {
        const std::size_t whole_mbufs = std::max<std::size_t>(info.tx_desc_lim.nb_seg_max, 1) - 1;
        offloads_.segmentation = std::min(max_unsegmented, whole_mbufs * device_.buffer_size);
        mbufs_for_largest_packet_ = offloads_.segmentation / device_.buffer_size + 2;
    }

    const int socket = device_.kind == Device::Kind::pci ? rte_eth_dev_socket_id(port) : SOCKET_ID_ANY;
    const std::string pool_name = fmt::format("weft{}", port);
    const std::size_t room = RTE_PKTMBUF_HEADROOM + device_.buffer_size;
    // For DMA, no mbuf may cross a page. AF_XDP takes the mbufs to lie back to back, and loses the rest.
    const unsigned flags = device_.kind == Device::Kind::pci ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG;
    pool_ = rte_mempool_create(pool_name.c_str(), pool_size, sizeof(rte_mbuf) + room, pool_cache_size,
                               sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr,
                               rte_pktmbuf_init, nullptr, socket, flags);
    if (pool_ == nullptr) {
        return failure(
            fmt::format("no memory for {} MiB of packet buffers ({}): reserve more hugepages, or raise -m "
                        "in dpdk.eal",
                        pool_size * room >> 20, rte_strerror(rte_errno)));
    }

    std::uint16_t receive_ring = receive_descriptors;
    std::uint16_t transmit_ring = transmit_descriptors;
    rte_ether_addr address{};
    // DPDK 24.11's tap driver can segment only if the transmit queue comes first.
    if (rte_eth_dev_configure(port, 1, 1, &conf) != 0 ||
        rte_eth_dev_adjust_nb_rx_tx_desc(port, &receive_ring, &transmit_ring) != 0 ||
        rte_eth_tx_queue_setup(port, 0, transmit_ring, socket, nullptr) != 0 ||
        rte_eth_rx_queue_setup(port, 0, receive_ring, socket, nullptr, pool_) != 0 ||
        rte_eth_macaddr_get(port, &address) != 0) {
        return driver_failure(device_, "configure");
    }
    if (has_all(conf.rxmode.offloads, RTE_ETH_RX_OFFLOAD_VLAN_FILTER) &&
        rte_eth_dev_vlan_filter(port, settings.vlan, 1) != 0)
        return driver_failure(device_, "set dpdk.vlan on");
    mac_ = std::bit_cast<tcpip::Mac>(address);
    return {};
}

Result<void, std::string> Nic::start() {
    const std::uint32_t disconnections = memif_disconnections();
    if (rte_eth_dev_start(*port_) != 0) {
        if (!device_.is_memif_client()) return driver_failure(device_, "start");
        return failure(fmt::format(
            "no memif server listens at {}: first start the end whose dpdk.device has role=server",
            device_.argument("socket").value_or("")));
    }
    running_ = true;
    if (device_.kind != Device::Kind::pci && !device_.is_memif_client()) return {};

    for (const Instant deadline = Clock::now() + link_timeout; !link_is_up(); sys::sleep_for(1ms)) {
        if (Clock::now() < deadline && memif_disconnections() == disconnections) continue;
        const bool pci = device_.kind == Device::Kind::pci;
        return failure(fmt::format("the link of {} did not come up: {}", device_.name,
                                   pci ? "check the cable" : "both ends need the same id and secret"));
    }
    return {};
}

bool Nic::link_is_up() const {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(*port_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

// Closing also removes what would outlast the process: an XDP program, or memif's socket file.
void Nic::close() {
    if (!port_) return;
    {
        const std::scoped_lock lock{queue_locks_->receive};
        running_ = false;
    }
    eal::run_between_events([port = *port_, pool = pool_] {
        rte_eth_dev_info info{};
        const bool known = rte_eth_dev_info_get(port, &info) == 0;
        (void)rte_eth_dev_stop(port);
        (void)rte_eth_dev_close(port);
        if (known) (void)rte_dev_remove(info.device);
        rte_mempool_free(pool);
    });
    port_.reset();
    claim_.close();
}

// The mbufs lie in memory that is shared with the parent, so nothing here may touch them.
void Nic::abandon() {
    running_ = false;
    port_.reset();
    claim_.close();
    close_link_descriptors();
}

}  // namespace weft::transport::dpdk
