// One host's memory table, CQ and QP, with no protocol and no clock, for unit tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <vector>

#include "core/queues/queue_pair.hpp"

namespace weft::test {

using Bytes = std::vector<std::byte>;

inline constexpr Access all_rights = IBV_ACCESS_LOCAL_WRITE | remote_access | IBV_ACCESS_MW_BIND;

inline Bytes random_bytes(std::size_t size, unsigned seed = 1) {
    std::minstd_rand random{seed};
    Bytes bytes(size);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
    return bytes;
}

inline Bytes to_bytes(ByteView view) { return {view.begin(), view.end()}; }

// Remembers what the queues tell their owner.
struct Recorder final : EventSink, CompletionEvents {
    void raise(ibv_event_type event) override { events.push_back(event); }
    void notify() override { ++notifications; }
    void overrun() override { events.push_back(IBV_EVENT_CQ_ERR); }
    void start_timer(Duration delay) override { timer = delay; }
    void stop_timer() override { timer.reset(); }
    std::uint64_t timestamp() override { return 0; }

    std::vector<ibv_event_type> events;
    int notifications = 0;
    std::optional<Duration> timer;
};

struct Buffer {
    Bytes bytes;
    Region* region = nullptr;

    [[nodiscard]] Key key() const { return region->key; }
    [[nodiscard]] Iova iova() const { return region->iova; }
    [[nodiscard]] Sge part(std::size_t offset, std::size_t size) const {
        return {iova() + offset, static_cast<std::uint32_t>(size), key()};
    }
    [[nodiscard]] Sge whole() const { return part(0, bytes.size()); }
};

struct Node {
    static constexpr PdId pd{1};

    explicit Node(std::uint32_t depth = 64)
        : qp({.number = 7,
              .identity = {pd, QpId{1}},
              .capacity = {depth, depth, 4, 4, 64},
              .send_cq = &cq,
              .receive_cq = &cq},
             memory, recorder) {
        qp.set_state(IBV_QPS_RTS);
    }

    Buffer& add(Bytes bytes, Access access = all_rights, Iova iova = Iova{0x1000}, PdId owner = pd) {
        Buffer& buffer = buffers.emplace_back(Buffer{std::move(bytes)});
        buffer.region =
            memory.add_region({owner, buffer.bytes.data(), buffer.bytes.size(), iova, access}).value();
        return buffer;
    }

    // Requests get the ids 1, 2, 3…, and are signaled.
    void post(SendRequest request, const std::vector<Sge>& sges = {}, bool signaled = true) {
        SendQueue& queue = qp.sends();
        ASSERT_FALSE(queue.full());
        request.id = ++last_id;
        request.signaled = signaled;
        std::ranges::copy(sges, queue.sge_storage().begin());
        request.sges = queue.sge_storage().first(sges.size());
        for (const Sge& sge : sges) request.length += sge.length;
        queue.stage() = request;
        queue.advance();
        queue.commit();
    }

    void post_receive(const std::vector<Sge>& sges) {
        std::vector<ibv_sge> list;
        list.reserve(sges.size());
        for (const Sge& sge : sges) list.push_back({number(sge.iova), sge.length, number(sge.key)});
        ASSERT_TRUE(qp.receives().post(
            {.wr_id = ++last_id, .sg_list = list.data(), .num_sge = static_cast<int>(list.size())}));
    }

    std::vector<ibv_wc> poll() {
        std::vector<ibv_wc> completions;
        while (!cq.empty()) completions.push_back(cq.pop().wc);
        return completions;
    }

    std::vector<ibv_wc_status> statuses() {
        std::vector<ibv_wc_status> all;
        for (const ibv_wc& wc : poll()) all.push_back(wc.status);
        return all;
    }

    Settings settings;
    MemoryTable memory{settings, 0x5eed, [](MutableBytes, bool) { return true; }};
    Recorder recorder;
    CompletionQueue cq{1024, recorder};
    QueuePair qp;
    std::deque<Buffer> buffers;
    std::uint64_t last_id = 0;
};

}  // namespace weft::test
