// What is particular to shared memory: rings from strangers, captures, and RoCE's routes.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "transport/memory/conditions.hpp"
#include "transport/memory/ring_memory.hpp"
#include "transport/open.hpp"
#include "transport/roce_port.hpp"

namespace weft::transport::memory {
namespace {

using namespace std::chrono_literals;

TEST(RingMemory, AFileThatCouldShrinkOrHasAnOddSizeIsRefused) {
    const sys::Descriptor unsealed{memfd_create("ring", MFD_ALLOW_SEALING)};
    ASSERT_EQ(ftruncate(unsealed.get(), RingMemory::smallest), 0);
    EXPECT_FALSE(RingMemory::map(unsealed));
    EXPECT_FALSE(RingMemory::map(sys::Descriptor{::open("/dev/zero", O_RDWR)}));
    for (const std::size_t size :
         {RingMemory::smallest / 2, RingMemory::smallest + 8, RingMemory::largest * 2})
        EXPECT_FALSE(RingMemory::make_file(size).and_then(RingMemory::map)) << size;
    EXPECT_TRUE(RingMemory::make_file(RingMemory::largest).and_then(RingMemory::map));
}

TEST(Captures, OnlyThoseThatWouldSeeIpOnLoopbackCount) {
    const auto sees = [](const std::string& protocol_and_interface) {
        return lists_loopback_capture(
            "sk               RefCnt Type Proto  Iface R Rmem   User   Inode\n"
            "0000000000000000 3      3    " +
            protocol_and_interface + "     1 0      0      1\n");
    };
    EXPECT_TRUE(sees("0003   1"));
    EXPECT_TRUE(sees("0003   0"));
    EXPECT_TRUE(sees("0800   1"));
    EXPECT_FALSE(sees("0003   12"));
    EXPECT_FALSE(sees("888e   0"));  // wpa_supplicant listens so.
}

// A RoCE port that sends numbered packets to itself.
class RocePorts : public testing::TestWithParam<TransportKind>, public RoceEvents {
protected:
    void SetUp() override {
        static auto& opened =
            *new std::vector<std::unique_ptr<Transport>>;  // A transport is never destroyed.
        settings.transport = GetParam();
        network = opened.emplace_back(open(settings).value()).get();
        struct : DatagramEvents {
            void on_datagram(const Address& /*from*/, ByteView /*bytes*/) override {}
        } nobody;
        settings.roce = {.udp_port = network->bind_datagram(path.source, nobody).value()->local().port,
                         .max_processes = 1};
        port = network->bind_roce(settings.roce, *this).value();
        qp = std::uint32_t{port->slot()} << 16 | 2;
    }

    void send(std::size_t count) {
        PacketBatch batch{port->source_port(), static_cast<std::uint16_t>(settings.roce.udp_port)};
        for (std::size_t i = 0; i < count; ++i) {
            const MutableBytes packet = batch.add(path, qp, 4096).bytes;
            std::ranges::fill(packet, std::byte{});
            store_be(packet, 4, qp);
            store_be(packet, 8, sent++);
        }
        EXPECT_EQ(port->send(batch), 0);
    }

    void receive_all() {
        const Instant deadline = Clock::now() + 60s;
        for (network->dispatch(); received != sent; network->dispatch()) {
            ASSERT_LT(Clock::now(), deadline);
            network->wake_at(deadline);
            network->wait();
        }
    }

    void on_packet(const Arrival& arrival, ByteView bytes) override {
        EXPECT_EQ(load_be<std::uint32_t>(bytes, 8), received++);
        EXPECT_EQ(bytes.size(), 4096);
        EXPECT_EQ(arrival.path.source, path.source.with_port(port->source_port()));
    }
    void on_burst_end() override {}
    void on_room() override { ++rooms; }

    Settings settings;
    Path path{Address::parse("127.0.0.1").value_or(Address{}), path.source};
    Transport* network = nullptr;
    Handle<RocePort> port;
    std::uint32_t qp = 0;
    std::uint32_t sent = 0;
    std::uint32_t received = 0;
    int rooms = 0;
};

TEST_P(RocePorts, PacketsKeepTheirOrderAndAddressesOnThePathThatTheRouteNames) {
    const bool in_memory = GetParam() == TransportKind::automatic;
    EXPECT_EQ(port->route_to(path, qp).path, in_memory ? DataPath::memory : DataPath::wire);
    for (int i = 0; i < 20; ++i) send(20), receive_all();
    NamedCounts counts;
    network->count(counts);
    for (const NamedCount& count : counts)
        EXPECT_EQ(count.value >= sent * 4096UL, (count.name == "memory_bytes_sent") == in_memory)
            << count.name;
}

TEST_P(RocePorts, APeerHasNotReadWhatStillWaitsForIt) {
    const Instant before = Clock::now();
    send(1);
    EXPECT_LT(port->intake_of(qp).read_up_to, before);
    receive_all();
    EXPECT_GE(port->intake_of(qp).read_up_to, before);
}

using RoceInMemory = RocePorts;

TEST_P(RoceInMemory, AFullRingHoldsBackItsRouteAndNoOther) {
    for (int i = 0; i < 100 && port->route_to(path, qp).room == RocePort::Room::any; ++i) send(32);
    EXPECT_NE(port->route_to(path, qp).room, RocePort::Room::any);
    EXPECT_EQ(port->room(), RocePort::Room::any);
    receive_all();
    network->dispatch();
    EXPECT_EQ(rooms, 1);
    EXPECT_EQ(port->route_to(path, qp).room, RocePort::Room::any);
}

INSTANTIATE_TEST_SUITE_P(, RocePorts, testing::Values(TransportKind::sockets, TransportKind::automatic));
INSTANTIATE_TEST_SUITE_P(, RoceInMemory, testing::Values(TransportKind::automatic));

}  // namespace
}  // namespace weft::transport::memory
