// One DPDK port with one queue each way, as the TCP/IP stack's link.
#pragma once

#include "core/base/system.hpp"
#include "transport/dpdk/device.hpp"
#include "transport/dpdk/queue_lock.hpp"
#include "transport/tcpip/stack.hpp"

struct rte_mbuf;
struct rte_mempool;

namespace weft::transport::dpdk {

// Every call but `has_input` is made under the worker's lock.
class Nic final : public tcpip::Link {
public:
    static Result<std::unique_ptr<Nic>, std::string> open(const Device& device, const DpdkSettings& settings,
                                                          sys::Descriptor claim);
    Nic(Device device, sys::Descriptor claim) : device_(std::move(device)), claim_(std::move(claim)) {}
    ~Nic() override { close(); }
    void close();
    void abandon();

    [[nodiscard]] const Device& device() const { return device_; }
    [[nodiscard]] const tcpip::Mac& mac() const { return mac_; }
    [[nodiscard]] const tcpip::Offloads& offloads() const { return offloads_; }

    bool ready() override;
    // Packets gather until there is a burst of them, or until `flush`.
    void send(const tcpip::Packet& packet) override;
    void flush();
    [[nodiscard]] bool has_backlog() const { return outgoing_.count != 0; }

    // Gives the stack one burst, in the mbufs that it came in. Returns whether there was any.
    bool receive(tcpip::Stack& stack, Instant now);
    bool has_input();
    // Whether frames have found the receive ring full since the last call.
    bool has_overflowed();
    [[nodiscard]] bool link_is_up() const;
    // True once for each departure of a memif peer.
    bool peer_has_left();

private:
    template <std::size_t capacity>
    struct Mbufs {
        std::array<rte_mbuf*, capacity> slots;
        std::size_t count = 0;
    };
    static constexpr std::size_t burst_size = 32;
    static constexpr std::size_t max_outgoing = 512;  // Data may fill half. The rest is for replies.

    // These three are defined in nic_setup.cpp.
    Result<void, std::string> attach();
    Result<void, std::string> configure(const DpdkSettings& settings);
    Result<void, std::string> start();

    bool restock(std::size_t needed);
    void append(rte_mbuf* head, rte_mbuf*& tail, ByteView bytes);
    bool request_offloads(rte_mbuf* head, const tcpip::Packet& packet) const;
    [[nodiscard]] std::size_t burst_length() const;
    void fetch();

    Device device_;
    sys::Descriptor claim_;
    std::optional<std::uint16_t> port_;
    QueueLocks* queue_locks_ = nullptr;
    rte_mempool* pool_ = nullptr;
    tcpip::Mac mac_{};
    std::vector<std::byte> tag_;  // It is empty without a VLAN.
    tcpip::Offloads offloads_;
    bool offloads_ip_checksum_ = false;
    std::size_t mbufs_for_largest_packet_ = 1;

    Mbufs<2 * burst_size> spare_;
    Mbufs<max_outgoing> outgoing_;
    Instant refused_since_ = never;
    std::uint64_t missed_ = 0;
    std::atomic<std::uint32_t> disconnections_seen_{0};
    // The receive lock guards these two.
    Mbufs<burst_size> incoming_;
    bool running_ = false;
};

}  // namespace weft::transport::dpdk
