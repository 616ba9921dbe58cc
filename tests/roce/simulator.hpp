// Two QPs and a seeded network between them, in virtual time.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <random>

#include "roce/endpoint.hpp"
#include "tests/support/qp_states.h"

namespace weft::roce::test {

using namespace std::chrono_literals;

struct Options {
    Service service = Service::rc;
    ibv_mtu mtu = IBV_MTU_1024;
    std::uint32_t first_psn = mask_24 - 5;  // The PSN wraps in every test.
    std::uint8_t depth = 4;                 // This many Reads and atomics may be outstanding.
    std::uint8_t retry_cnt = 7;
    std::uint8_t rnr_retry = 7;
    bool ipv6 = false;
    unsigned seed = 1;
};

struct Node final : EventSink, CompletionEvents {
    static constexpr std::uint32_t memory_size = 1 << 20;
    static constexpr std::uint32_t qkey = 0x1111;

    Node(std::uint32_t number, const Options& options)
        : address(
              Address::parse((options.ipv6 ? "2001:db8::" : "192.0.2.") + std::to_string(number)).value()),
          qp({.number = number + 16,
              .identity = {PdId{1}, QpId{1}},
              .capacity = {512, 512, 1, 1},
              .send_cq = &send_cq,
              .receive_cq = &receive_cq},
             table, *this),
          endpoint(qp, options.service, attributes, options.mtu, settings, counters) {
        std::mt19937_64 random{number};
        std::ranges::generate(words, std::ref(random));
        key = table.add_region({PdId{1}, memory.data(), memory_size, Iova{0}, any_change | remote_access})
                  .value()
                  ->key;
    }

    // Does what ibv_modify_qp does, with the attributes already in place.
    bool move_to(ibv_qp_state state, int mask = 0) {
        if (!endpoint.check_modify(attributes, IBV_QP_STATE | mask, state)) return false;
        qp.set_state(state);
        endpoint.on_modified();
        return true;
    }

    void connect(const Node& peer, const Options& options) {
        attributes = {.path_mtu = options.mtu,
                      .qkey = qkey,
                      .rq_psn = options.first_psn,
                      .sq_psn = options.first_psn,
                      .dest_qp_num = peer.qp.number(),
                      .qp_access_flags = remote_access,
                      .max_rd_atomic = options.depth,
                      .max_dest_rd_atomic = options.depth,
                      .min_rnr_timer = 12,
                      .port_num = 1,
                      .timeout = 14,
                      .retry_cnt = options.retry_cnt,
                      .rnr_retry = options.rnr_retry};
        destination = {{address, peer.address}, peer.qp.number(), qkey};
        endpoint.set_path(destination.path);
        const ibv_qp_type type = options.service == Service::rc   ? IBV_QPT_RC
                                 : options.service == Service::uc ? IBV_QPT_UC
                                                                  : IBV_QPT_UD;
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
            ASSERT_TRUE(move_to(state, required_mask(type, state)));
    }

    // The request's own buffer begins at `offset`.
    void post(SendRequest request, std::uint32_t offset = 0) {
        SendQueue& queue = qp.sends();
        queue.sge_storage()[0] = {Iova{offset}, request.length, key};
        request.sges = queue.sge_storage();
        request.signaled = true;
        if (endpoint.service() == Service::ud)
            request.destination = &(queue.destination_storage() = destination);
        queue.stage() = request;
        queue.advance();
        queue.commit();
    }

    void post_receive(std::uint32_t offset, std::uint32_t length) {
        ibv_sge sge{offset, length, number(key)};
        ASSERT_TRUE(qp.receives().post({.wr_id = offset, .sg_list = &sge, .num_sge = 1}));
    }

    static std::vector<ibv_wc> poll(CompletionQueue& cq) {
        std::vector<ibv_wc> completions;
        while (!cq.empty()) completions.push_back(cq.pop().wc);
        return completions;
    }

    void raise(ibv_event_type event) override { events.push_back(event); }
    void notify() override {}
    void overrun() override {}
    void start_timer(Duration /*delay*/) override {}
    void stop_timer() override {}
    std::uint64_t timestamp() override { return 0; }

    Address address;
    Settings settings;
    Counters counters;
    std::vector<std::uint64_t> words = std::vector<std::uint64_t>(memory_size / 8);
    MutableBytes memory = std::as_writable_bytes(std::span{words});
    MemoryTable table{settings, 1, nullptr};
    Key key{};
    CompletionQueue send_cq{1024, *this};
    CompletionQueue receive_cq{1024, *this};
    QueuePair qp;
    ibv_qp_attr attributes{};
    Endpoint endpoint;
    Destination destination;
    std::vector<ibv_event_type> events;
};

class Pair {
public:
    explicit Pair(const Options& options = {}) : a(1, options), b(2, options), random(options.seed) {
        log::set_level(log::Level::off);
        a.connect(b, options);
        b.connect(a, options);
    }

    // Returns when nothing is left to happen, or after `limit`.
    void run(Duration limit = 60s) {
        for (const Instant end = now + limit;;) {
            transmit(a, b);
            transmit(b, a);
            const Instant next = std::min({flying_.empty() ? never : flying_.begin()->first,
                                           a.endpoint.deadline(), b.endpoint.deadline()});
            if (next > end) return;
            now = next;
            a.endpoint.on_timer(now, causes());
            b.endpoint.on_timer(now);
            while (!flying_.empty() && flying_.begin()->first <= now)
                deliver(flying_.extract(flying_.begin()).mapped());
        }
    }

    // Sends the packet as if `a` had.
    void inject(Packet packet, ByteView payload = {}) {
        packet.destination_qp = b.qp.number();
        write_datagram(batch_, a.destination.path, packet, {payload});
        launch(b);
    }

    [[nodiscard]] std::size_t count(Kind kind) const {
        return std::ranges::count_if(trace,
                                     [&](const Packet& packet) { return packet.layout().kind == kind; });
    }

    Node a;
    Node b;
    Instant now;
    std::mt19937 random;
    Duration delay = 50us;  // The delay in one direction.
    // Chances for each packet, in percent.
    unsigned loss = 0;
    unsigned duplication = 0;
    unsigned reordering = 0;
    unsigned damage = 0;
    unsigned marking = 0;
    std::size_t buffer = SIZE_MAX;  // Packets that the network holds.
    std::function<bool(const Packet&)> drop = [](const Packet&) { return false; };
    std::function<LocalCauses()> causes = [] { return LocalCauses{}; };  // Only `a` is told them.
    std::vector<Packet> trace;  // All that was sent, without payloads.
    std::size_t most_in_flight = 0;

private:
    struct Flight {
        Node* to;
        Arrival arrival;
        std::vector<std::byte> bytes;
    };

    bool happens(unsigned percent) { return random() % 100 < percent; }

    void transmit(Node& from, Node& to) {
        while (from.endpoint.has_output()) {
            from.endpoint.fill(batch_, now);
            launch(to);
        }
    }

    void launch(Node& to) {
        for (const PacketBatch::GsoBatch& gso_batch : batch_.gso_batches()) {
            for (std::size_t i = 0; i < gso_batch.length; ++i) {
                const ByteView bytes = gso_batch.packet(i);
                Flight flight{&to, {gso_batch.path}, {bytes.begin(), bytes.end()}};
                trace.push_back(read_datagram(flight.arrival, bytes).value().packet);
                trace.back().payload = {};
                if (drop(trace.back()) || happens(loss) || flying_.size() >= buffer) continue;
                if (happens(damage)) flight.bytes[12 + random() % (bytes.size() - 12)] ^= std::byte{1};
                if (happens(marking)) flight.arrival.path.traffic_class |= Path::ecn_mask;
                if (happens(duplication)) flying_.emplace(now + delay + 80us, flight);
                flying_.emplace(now + delay + (happens(reordering) ? 30us : 0us), std::move(flight));
            }
        }
        most_in_flight = std::max(most_in_flight, flying_.size());
        batch_.clear();
    }

    void deliver(const Flight& flight) const {
        const auto received = read_datagram(flight.arrival, flight.bytes);
        if (!received) return flight.to->counters.count(received.error());
        flight.to->endpoint.on_packet(*received, now);
    }

    PacketBatch batch_{50'000, 4791};
    std::multimap<Instant, Flight> flying_;
};

using enum Operation;
using Statuses = std::vector<ibv_wc_status>;
using Events = std::vector<ibv_event_type>;

inline Statuses statuses(CompletionQueue& cq) {
    Statuses result;
    for (const ibv_wc& wc : Node::poll(cq)) result.push_back(wc.status);
    return result;
}

inline bool same(const Node& one, std::size_t at, const Node& other, std::size_t other_at, std::size_t size) {
    return std::memcmp(&one.memory[at], &other.memory[other_at], size) == 0;
}

inline SendRequest remote(Operation operation, const Node& peer, std::uint32_t length, std::uint64_t at = 0) {
    return {.operation = operation,
            .length = length,
            .remote_key = peer.key,
            .remote_iova = Iova{at},
            .compare_or_add = 1};
}

}  // namespace weft::roce::test
