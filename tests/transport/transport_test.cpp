// The suite that every transport passes. It connects to itself, so it needs one address and no peer.
//
// By default it runs on sockets with each poller, and in shared memory. The WEFT_* variables can name another
// transport.
#include <sys/wait.h>

#include <algorithm>
#include <map>
#include <thread>

#include "core/settings/setting_variables.hpp"
#include "tests/mpa/frames.hpp"
#include "transport/open.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using namespace transport;

struct End final : StreamEvents {
    void on_connected() override { connected = true; }
    void on_received(ByteView bytes) override {
        received.insert(received.end(), bytes.begin(), bytes.end());
        if (drop_on_receipt) stream.reset();
    }
    void on_drained() override { ++drains; }
    void on_closed(std::errc reason) override { closed = reason; }

    // Sends one batch of borrowed frames, and then overwrites them.
    void send(std::size_t frame_size, std::size_t frames) {
        static FrameBatch batch;
        Bytes bytes(frame_size * frames);
        for (std::size_t i = 0; i < bytes.size(); i += 61) bytes[i] = static_cast<std::byte>(++stamp);
        batch.clear();
        for (std::size_t i = 0; i < frames; ++i) {
            const ByteView one = std::span{bytes}.subspan(i * frame_size, frame_size);
            batch.copy(one.first(1));
            batch.borrow(one.subspan(1));
            batch.end_frame();
        }
        stream->send(batch);
        sent.insert(sent.end(), bytes.begin(), bytes.end());
        std::memset(bytes.data(), 0xee, bytes.size());
    }

    void send_until_busy() {
        while (!stream->busy()) send(1400, 100);
    }

    Handle<Stream> stream;
    bool connected = false;
    bool drop_on_receipt = false;
    int drains = 0;
    unsigned stamp = 0;
    std::optional<std::errc> closed;
    Bytes sent;
    Bytes received;
};

// Unlike EXPECT_EQ, it does not print megabytes.
bool same(const Bytes& a, const Bytes& b) {
    return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
}

enum class Way : std::uint8_t { io_uring, epoll, memory };

class Transports : public testing::TestWithParam<Way>, public ListenerEvents, public DatagramEvents {
protected:
    void SetUp() override {
        static Settings settings = settings_from(current_environment()).value();
        // A transport is never destroyed, and DPDK can be opened only once.
        static auto& opened = *new std::map<Way, Transport*>;
        const bool is_dpdk = settings.transport == TransportKind::dpdk;
        way = is_dpdk ? Way::epoll : GetParam();
        if (!is_dpdk)
            settings.transport = way == Way::memory ? TransportKind::automatic : TransportKind::sockets;
        settings.poller = way == Way::io_uring ? Poller::io_uring : Poller::epoll;
        if (!opened.contains(way)) opened[way] = open(settings).value().release();
        network = opened[way];
        const std::string address =
            is_dpdk ? settings.dpdk.address.substr(0, settings.dpdk.address.find('/')) : "127.0.0.1";
        here = Address::parse(address).value_or(Address{});
    }

    void TearDown() override { network->set_owner(Owner::background); }

    template <typename Condition>
    testing::AssertionResult run_until(Condition done) {
        const Instant deadline = Clock::now() + 60s;
        for (network->dispatch(); !done(); network->dispatch()) {
            if (Clock::now() > deadline) return testing::AssertionFailure() << "it did not happen";
            network->wake_at(deadline);
            network->wait();
        }
        return testing::AssertionSuccess();
    }

    void connect(StreamOptions options = {}) {
        listener = network->bind(here, options).value();
        ASSERT_TRUE(listener->listen(8, options, *this));
        caller = network->bind(here, options).value();
        client.stream = caller->connect(listener->local(), options, client).value();
        ASSERT_TRUE(run_until([&] { return client.connected && server.stream; }));
        EXPECT_EQ(client.stream->path(), way == Way::memory ? DataPath::memory : DataPath::wire);
        if (way == Way::memory) enter_pipes();
    }

    // A stream names its inbox, then opens a pipe, and then sends through it.
    void enter_pipes() {
        for (End* end : {&client, &server}) end->stream->settle();
        for (int round = 0; round < 4; ++round) {
            for (End* end : {&client, &server}) end->send(1, 1);
            ASSERT_TRUE(
                run_until([&] { return server.received == client.sent && client.received == server.sent; }));
        }
        for (End* end : {&client, &server}) end->sent = end->received = {};
    }

    StreamEvents* on_accepted(Handle<Stream> stream) override {
        acceptor->stream = std::move(stream);
        return acceptor;
    }

    void on_datagram(const Address& from, ByteView bytes) override {
        if (std::exchange(runs_out_of_memory, false)) throw std::bad_alloc{};
        datagrams.emplace_back(from, to_bytes(bytes));
    }

    Way way{};
    Transport* network = nullptr;
    Address here;
    Handle<Port> listener;
    Handle<Port> caller;
    End client;
    End server;
    End* acceptor = &server;
    std::vector<std::pair<Address, Bytes>> datagrams;
    bool runs_out_of_memory = false;  // It does so at the next datagram.
};

TEST_P(Transports, ConnectsAndKnowsBothAddresses) {
    connect();
    EXPECT_NE(listener->local().port, 0);
    EXPECT_EQ(client.stream->remote(), listener->local());
    EXPECT_EQ(server.stream->local(), listener->local());
    EXPECT_EQ(server.stream->remote(), caller->local());
    EXPECT_EQ(network->source_for(listener->local()), here);
    EXPECT_GE(client.stream->mss(), 536);
}

TEST_P(Transports, AListeningPortIsTakenUntilItIsDroppedAndStreamsOutliveIt) {
    connect();
    const Address address = listener->local();
    EXPECT_EQ(network->bind(address, {}).error(), std::errc::address_in_use);
    listener.reset();
    EXPECT_TRUE(network->bind(address, {}));
    client.send(10, 1);
    EXPECT_TRUE(run_until([&] { return server.received == client.sent; }));
}

TEST_P(Transports, NobodyListeningIsARefusalAndThePortCanDialAgain) {
    listener = network->bind(here, {}).value();
    caller = network->bind(here, {}).value();
    client.stream = caller->connect(listener->local(), {}, client).value();
    ASSERT_TRUE(run_until([&] { return client.closed.has_value(); }));
    EXPECT_EQ(client.closed, std::errc::connection_refused);
    client.stream.reset();
    ASSERT_TRUE(listener->listen(8, {}, *this));
    client.stream = caller->connect(listener->local(), {}, client).value();
    EXPECT_TRUE(run_until([&] { return client.connected; }));
}

TEST_P(Transports, BothSidesCanFillTheStreamAtOnceAndSourcesAreReleasedOnReturn) {
    for (const bool segment_per_frame : {false, true}) {
        client.connected = false;
        server.stream.reset();
        connect({.segment_per_frame = segment_per_frame});
        const int drains = client.drains;
        client.send_until_busy();
        server.send_until_busy();
        ASSERT_TRUE(run_until(
            [&] { return same(server.received, client.sent) && same(client.received, server.sent); }));
        EXPECT_FALSE(client.stream->busy());
        EXPECT_EQ(client.drains, drains + 1);
    }
}

TEST_P(Transports, DroppingAStreamDeliversWhatItTookAndThenClosesInGoodOrder) {
    connect();
    server.send(100, 1);  // Unread input must not turn the close into a reset.
    client.send_until_busy();
    client.stream.reset();
    ASSERT_TRUE(run_until([&] { return server.closed.has_value(); }));
    EXPECT_EQ(server.closed, std::errc{});
    EXPECT_TRUE(same(server.received, client.sent));
    EXPECT_TRUE(client.received.empty());
}

TEST_P(Transports, AStreamThatIsShutDownStillHearsThePeerAndItsClose) {
    connect();
    client.send(1000, 3);
    client.stream->shutdown();
    ASSERT_TRUE(run_until([&] { return server.closed.has_value(); }));
    EXPECT_EQ(server.closed, std::errc{});
    EXPECT_TRUE(same(server.received, client.sent));
    server.send(10, 1);
    server.stream.reset();
    ASSERT_TRUE(run_until([&] { return client.closed.has_value(); }));
    EXPECT_EQ(client.closed, std::errc{});
    EXPECT_EQ(client.received, server.sent);
}

TEST_P(Transports, AbortingResetsThePeer) {
    connect();
    client.stream->abort();
    ASSERT_TRUE(run_until([&] { return server.closed.has_value(); }));
    EXPECT_EQ(server.closed, std::errc::connection_reset);
    EXPECT_EQ(client.closed, std::nullopt);
}

TEST_P(Transports, AHandlerMayDropItsOwnStream) {
    connect();
    server.drop_on_receipt = true;
    client.send(10, 1);
    ASSERT_TRUE(run_until([&] { return client.closed.has_value(); }));
    EXPECT_EQ(server.closed, std::nullopt);
}

TEST_P(Transports, PollingServesBusyStreamsAloneAndThenHandsThemBack) {
    connect();
    for (int i = 0; i < 20; ++i) {
        client.send(10, 1);
        ASSERT_TRUE(run_until([&] { return server.received == client.sent; }));
    }
    network->set_owner(Owner::poller);
    client.send(1000, 3);
    for (const Instant deadline = Clock::now() + 60s; server.received != client.sent;) {
        ASSERT_LT(Clock::now(), deadline);
        network->poll();
    }
    network->set_owner(Owner::background);
    client.send(10, 1);
    EXPECT_TRUE(run_until([&] { return server.received == client.sent; }));
}

TEST_P(Transports, NoStreamIsStarvedByMoreReadyOnesThanOneSliceServes) {
    connect();
    std::array<End, 40> senders;
    std::array<End, 40> receivers;
    for (std::size_t i = 0; i < senders.size(); ++i) {
        acceptor = &receivers.at(i);
        End& sender = senders.at(i);
        sender.stream = network->bind(here, {}).value()->connect(listener->local(), {}, sender).value();
        ASSERT_TRUE(run_until([&] { return sender.connected && acceptor->stream; }));
    }
    for (End& sender : senders) sender.send(1400, 20);
    for (std::size_t i = 0; i < senders.size(); ++i)
        ASSERT_TRUE(run_until([&] { return same(receivers.at(i).received, senders.at(i).sent); }));
}

TEST_P(Transports, AStreamOutlivesTheThreadThatOpenedIt) {
    listener = network->bind(here, {}).value();
    ASSERT_TRUE(listener->listen(8, {}, *this));
    std::thread{[&] {
        client.stream = network->bind(here, {}).value()->connect(listener->local(), {}, client).value();
    }}.join();
    ASSERT_TRUE(run_until([&] { return client.connected && server.stream; }));
    server.send(10, 1);
    EXPECT_TRUE(run_until([&] { return client.received == server.sent; }));
}

TEST_P(Transports, AWakeEndsTheNextWait) {
    network->dispatch();
    network->wake_at(Instant{});
    const Instant deadline = Clock::now() + 60s;
    network->wake_at(deadline);
    network->wait();
    EXPECT_LT(Clock::now(), deadline);
}

TEST_P(Transports, DatagramsKeepTheirBoundariesAndNameTheirSender) {
    const auto from = network->bind_datagram(here, *this).value();
    const auto to = network->bind_datagram(here, *this).value();
    ASSERT_TRUE(from->send(to->local(), hex("01")));
    ASSERT_TRUE(from->send(to->local(), hex("0203")));
    ASSERT_TRUE(run_until([&] { return datagrams.size() == 2; }));
    EXPECT_EQ(datagrams[0], std::pair(from->local(), hex("01")));
    EXPECT_EQ(datagrams[1], std::pair(from->local(), hex("0203")));
}

TEST_P(Transports, AHandlerThatRunsOutOfMemoryLeavesNoPortDeaf) {
    const auto one = network->bind_datagram(here, *this).value();
    const auto other = network->bind_datagram(here, *this).value();
    runs_out_of_memory = true;
    ASSERT_TRUE(one->send(other->local(), hex("01")));
    ASSERT_TRUE(other->send(one->local(), hex("01")));
    ASSERT_TRUE(run_until([&] { return !runs_out_of_memory; }));

    ASSERT_TRUE(one->send(other->local(), hex("02")));
    ASSERT_TRUE(other->send(one->local(), hex("02")));
    const auto is_later = [](const auto& datagram) { return datagram.second == hex("02"); };
    EXPECT_TRUE(run_until([&] { return std::ranges::count_if(datagrams, is_later) == 2; }));
}

TEST_P(Transports, NothingSeemsToLeaveAForkedChildAndItsParentGoesOn) {
    connect();
    const pid_t child = fork();
    if (child == 0) {
        network->abandon();
        if (!client.stream->busy()) client.send(10, 1);
        _exit(client.stream->busy() ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    client.send(10, 1);
    EXPECT_TRUE(run_until([&] { return server.received == client.sent; }));
}

std::string name_of_way(const testing::TestParamInfo<Way>& each) {
    return std::array{"io_uring", "epoll", "memory"}.at(each.index);
}

INSTANTIATE_TEST_SUITE_P(, Transports, testing::Values(Way::io_uring, Way::epoll, Way::memory), name_of_way);

}  // namespace
}  // namespace weft::test
