// Sends and receives bursts of packets on a DPDK port.
#include "transport/dpdk/nic.hpp"

#include <pthread.h>
#include <rte_ethdev.h>

#include <mutex>

#include "transport/dpdk/driver_descriptors.hpp"

namespace weft::transport::dpdk {
namespace {

constexpr Duration longest_refusal = std::chrono::seconds{1};

// A pool's fast cache belongs to an lcore. Whichever thread holds the worker's lock plays that part.
void use_pool_cache(bool use) { RTE_PER_LCORE(_lcore_id) = use ? 0 : LCORE_ID_ANY; }

// Some drivers call libc, which must neither cancel the application's thread nor change its errno.
class DriverCall : NonMovable {
public:
    explicit DriverCall(const Device& device)
        : calls_libc_(device.kind != Device::Kind::pci && device.kind != Device::Kind::memif) {
        if (!calls_libc_) return;
        saved_errno_ = errno;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
    }
    ~DriverCall() {
        if (!calls_libc_) return;
        pthread_setcancelstate(cancel_state_, nullptr);
        errno = saved_errno_;
    }

private:
    bool calls_libc_;
    int saved_errno_ = 0;
    int cancel_state_ = 0;
};

bool port_has_checked(const rte_mbuf* mbuf) {
    const std::uint64_t checksum_status = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    return checksum_status == RTE_MBUF_F_RX_L4_CKSUM_GOOD || checksum_status == RTE_MBUF_F_RX_L4_CKSUM_NONE;
}

}  // namespace

// If one burst held a whole window of jumbo frames, the two ends would work in turn.
std::size_t Nic::burst_length() const {
    constexpr std::size_t largest_plain_buffer = 4096;
    constexpr std::size_t least_for_vector_drivers = 8;
    return device_.buffer_size > largest_plain_buffer ? least_for_vector_drivers : burst_size;
}

bool Nic::ready() {
    if (outgoing_.count >= max_outgoing / 2) flush();
    return outgoing_.count < max_outgoing / 2 && restock(mbufs_for_largest_packet_);
}

bool Nic::restock(std::size_t needed) {
    if (spare_.count >= needed) return true;
    use_pool_cache(true);
    if (rte_pktmbuf_alloc_bulk(pool_, &spare_.slots[spare_.count], burst_size) != 0) return false;
    spare_.count += burst_size;
    return true;
}

void Nic::send(const tcpip::Packet& packet) {
    if (outgoing_.count == max_outgoing || !restock((packet.size() + tag_.size()) / device_.buffer_size + 1))
        return;
    rte_mbuf* const head = spare_.slots[--spare_.count];
    rte_mbuf* tail = head;
    const std::size_t before_tag = tag_.empty() ? 0 : tcpip::VlanTag::offset;
    for (const ByteView bytes :
         {packet.headers.first(before_tag), ByteView{tag_}, packet.headers.subspan(before_tag),
          packet.payload.first, packet.payload.second})
        append(head, tail, bytes);
    if (packet.unfinished != tcpip::Packet::Unfinished::none && !request_offloads(head, packet)) {
        use_pool_cache(true);
        return rte_pktmbuf_free(head);
    }
    outgoing_.slots[outgoing_.count++] = head;
    if (outgoing_.count % burst_length() == 0) flush();
}

// Only a packet for the port to segment needs more than one mbuf.
void Nic::append(rte_mbuf* head, rte_mbuf*& tail, ByteView bytes) {
    head->pkt_len += bytes.size();
    while (!bytes.empty()) {
        if (tail->data_len == device_.buffer_size) {
            tail = tail->next = spare_.slots[--spare_.count];
            ++head->nb_segs;
        }
        const std::size_t size = std::min(bytes.size(), device_.buffer_size - tail->data_len);
        std::memcpy(rte_pktmbuf_mtod_offset(tail, void*, tail->data_len), bytes.data(), size);
        tail->data_len += size;
        bytes = bytes.subspan(size);
    }
}

bool Nic::request_offloads(rte_mbuf* head, const tcpip::Packet& packet) const {
    const bool tcp = packet.unfinished == tcpip::Packet::Unfinished::tcp;
    head->l2_len = tcpip::EthernetHeader::size + tag_.size();
    head->l3_len = Ipv4Header::size;
    head->l4_len = packet.headers.size() - tcpip::EthernetHeader::size - Ipv4Header::size;
    head->ol_flags = RTE_MBUF_F_TX_IPV4 | (tcp ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM);
    if (packet.segment_size != 0) {
        head->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
        head->tso_segsz = packet.segment_size;
        if (offloads_ip_checksum_) {
            head->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
            rte_pktmbuf_mtod_offset(head, rte_ipv4_hdr*, head->l2_len)->hdr_checksum = 0;
        }
    }
    return rte_eth_tx_prepare(*port_, 0, &head, 1) == 1;
}

void Nic::flush() {
    if (outgoing_.count == 0) return;
    const std::unique_lock lock{queue_locks_->transmit, std::try_to_lock};
    if (!lock) return;
    const DriverCall call{device_};
    use_pool_cache(true);
    std::size_t sent = rte_eth_tx_burst(*port_, 0, outgoing_.slots.data(), outgoing_.count);
    // memif refuses packets only until its peer reads.
    if (sent != 0 || (device_.kind == Device::Kind::memif && link_is_up())) {
        refused_since_ = never;
    } else if (const Instant now = Clock::now(); now - longest_refusal < refused_since_) {
        refused_since_ = std::min(refused_since_, now);
    } else {
        // A driver may refuse one packet for good. That must not block those behind it.
        rte_pktmbuf_free(outgoing_.slots[sent++]);
        refused_since_ = never;
    }
    outgoing_.count -= sent;
    if (sent != 0) std::copy_n(outgoing_.slots.begin() + sent, outgoing_.count, outgoing_.slots.begin());
}

void Nic::fetch() {
    if (incoming_.count != 0 || !running_) return;
    const DriverCall call{device_};
    incoming_.count = rte_eth_rx_burst(*port_, 0, incoming_.slots.data(), burst_length());
}

bool Nic::receive(tcpip::Stack& stack, Instant now) {
    std::unique_lock lock{queue_locks_->receive, std::try_to_lock};
    if (!lock) return false;
    use_pool_cache(true);
    fetch();
    if (incoming_.count == 0) return false;
    struct Burst : Mbufs<burst_size> {
        ~Burst() { rte_pktmbuf_free_bulk(slots.data(), count); }
    } burst{incoming_};
    incoming_.count = 0;
    lock.unlock();

    for (const rte_mbuf* mbuf : std::span{burst.slots}.first(burst.count)) {
        // A frame that spills into a second mbuf is oversized, which the stack sees from its first.
        stack.receive({rte_pktmbuf_mtod(mbuf, const std::byte*), mbuf->data_len}, port_has_checked(mbuf),
                      now);
    }
    return true;
}

bool Nic::has_input() {
    const std::unique_lock lock{queue_locks_->receive, std::try_to_lock};
    if (!lock || !running_) return false;
    use_pool_cache(false);
    fetch();
    return incoming_.count != 0 ||
           memif_disconnections() != disconnections_seen_.load(std::memory_order_relaxed);
}

bool Nic::has_overflowed() {
    if (device_.kind == Device::Kind::af_packet && take_packet_socket_drops() != 0) return true;
    const DriverCall call{device_};
    rte_eth_stats counts{};
    if (rte_eth_stats_get(*port_, &counts) != 0) return false;
    const std::uint64_t missed = counts.imissed + counts.rx_nombuf;
    return std::exchange(missed_, missed) != missed;
}

bool Nic::peer_has_left() {
    const std::uint32_t disconnections = memif_disconnections();
    if (disconnections == disconnections_seen_.load(std::memory_order_relaxed)) return false;
    disconnections_seen_.store(disconnections, std::memory_order_relaxed);
    if (device_.kind != Device::Kind::memif || link_is_up()) return false;
    use_pool_cache(true);
    rte_pktmbuf_free_bulk(outgoing_.slots.data(), std::exchange(outgoing_.count, 0));
    return true;
}

}  // namespace weft::transport::dpdk
