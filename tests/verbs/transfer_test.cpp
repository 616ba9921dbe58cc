// Moving data between two processes: Send, Write, Read, atomics, and the ibv_wr_* way of posting them.
#include <arpa/inet.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>
#include <thread>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

using Transfer = Pair;
using HugeMessage = Pair;
using Atomics = Pair;
using WorkRequestApi = Pair;

TEST_F(Transfer, SendsOfEverySizeArriveWholeAndInOrder) {
    const Link link = connect();
    const std::array<std::size_t, 10> sizes{0, 1, 2, 3, 4, 1021, page, 65'535, 65'537, 3 * mib + 1};
    std::vector<Buffer> buffers;
    for (const std::size_t size : sizes) {
        buffers.push_back(make_buffer(size + 1));
        if (client) buffers.back().put(0, pattern(size, size + 1));
        if (server) link.receive({buffers.back().sge()}, size);
    }
    meet();
    for (const Buffer& buffer : buffers) {
        const std::size_t size = buffer.size - 1;
        const ibv_wc wc = client ? link.run({.sges = {buffer.sge(0, size)}, .id = size}) : link.received();
        EXPECT_EQ(wc.wr_id, size);
        EXPECT_EQ(wc.qp_num, link.qp->qp_num);
        EXPECT_EQ(wc.opcode, client ? IBV_WC_SEND : IBV_WC_RECV);
        if (client) continue;
        EXPECT_EQ(wc.byte_len, size);
        EXPECT_TRUE(buffer.get(0, size + 1) == pattern(size, size) + zeros(1)) << size;
    }
    EXPECT_EQ(logged(), 0);
}

TEST_F(Transfer, ASendIsGatheredAndScatteredAtDifferentPlaces) {
    const Link link = connect();
    const Buffer one = make_buffer(mib);
    const Buffer two = make_buffer(mib);
    if (server) link.receive({two.sge(7, 1), one.sge(1, 0), one.sge(3, 99'999), two.sge(100, 200'000)});
    meet();
    const std::string message = pattern(1, 150'003);
    if (client) {
        one.put(5, message.substr(0, 70'000));
        two.put(9, message.substr(70'000, 80'000));
        one.put(0, message.substr(150'000));
        link.run({.sges = {one.sge(5, 70'000), two.sge(0, 0), two.sge(9, 80'000), one.sge(0, 3)}});
    } else {
        EXPECT_EQ(link.received().byte_len, message.size());
        EXPECT_TRUE(two.get(7, 1) + one.get(3, 99'999) + two.get(100, 50'003) == message);
        EXPECT_EQ(two.get(8, 1) + one.get(100'002, 1) + two.get(50'103, 1), zeros(3));
    }
}

TEST_F(Transfer, AWriteGathersAndAReadScatters) {
    const Link link = connect();
    const Buffer buffer = make_buffer(mib);
    const Remote target = exchange(buffer.remote());
    const std::string data = pattern(2, 200'000);
    if (client) {
        buffer.put(300'000, data.substr(0, 3));
        buffer.put(0, data.substr(3));
        const ibv_wc wc =
            link.run({IBV_WR_RDMA_WRITE, {buffer.sge(300'000, 3), buffer.sge(0, 199'997)}, target + 11});
        EXPECT_EQ(wc.opcode, IBV_WC_RDMA_WRITE);
        // The sink needs no remote rights.
        const Buffer sink = make_buffer(mib, local_write);
        const ibv_wc read =
            link.run({IBV_WR_RDMA_READ, {sink.sge(500'000, 70'001), sink.sge(1, 129'999)}, target + 11});
        EXPECT_EQ(read.opcode, IBV_WC_RDMA_READ);
        EXPECT_EQ(read.byte_len, data.size());
        EXPECT_TRUE(sink.get(500'000, 70'001) + sink.get(1, 129'999) == data);
    }
    meet();
    if (server) {
        EXPECT_TRUE(buffer.get(10, 200'002) == zeros(1) + data + zeros(1));
        EXPECT_TRUE(drain(link.qp->recv_cq).empty());
    }
}

TEST_F(Transfer, InlineDataIsCopiedWhenPostedAndNeedsNoKey) {
    const Link link = connect({.cap = {8, 8, 2, 1, 64}});
    const Buffer buffer = make_buffer(page);
    if (server) link.receive({buffer.sge(0, 64)});
    const Remote target = exchange(buffer.remote());
    if (server) {
        EXPECT_EQ(link.received().byte_len, 11U);
        EXPECT_EQ(buffer.get(0, 11), "hello world");
        EXPECT_EQ(buffer.get(100, 11), "hello world");
        return;
    }
    std::string words = "world hello ";
    const std::vector<ibv_sge> sges{{address_of(&words[6]), 6, 0xdead}, {address_of(words.data()), 5, 0}};
    // The fence keeps both in the queue until the Read has been answered.
    link.post_list({{IBV_WR_RDMA_READ, {buffer.sge(200, 8)}, target, unsignaled},
                    {IBV_WR_RDMA_WRITE, sges, target + 100, IBV_SEND_INLINE | IBV_SEND_FENCE},
                    {IBV_WR_SEND, sges, {}, IBV_SEND_INLINE | IBV_SEND_SIGNALED}});
    words.assign(words.size(), 'x');
    EXPECT_EQ(next_completion(link.qp->send_cq).status, IBV_WC_SUCCESS);
}

TEST_F(Transfer, AFenceWaitsForEarlierReads) {
    const Link link = connect();
    const Buffer buffer = make_buffer(4 * mib);
    const std::string data = pattern(3, 2 * mib);
    if (server) {
        buffer.put(0, data);
        link.receive({buffer.sge(2 * mib, 2 * mib)});
    }
    const Remote source = exchange(buffer.remote());
    if (client) {
        link.post_list({{IBV_WR_RDMA_READ, {buffer.sge(0, 2 * mib)}, source, unsignaled},
                        {IBV_WR_SEND, {buffer.sge(0, 2 * mib)}, {}, IBV_SEND_FENCE}});
    } else {
        link.received();
        EXPECT_TRUE(buffer.get(2 * mib, 2 * mib) == data);
    }
}

TEST_F(Transfer, EmptyRequestsNeedNoKeys) {
    const Link link = connect();
    if (server) link.receive({}, 7);
    meet();
    if (client) {
        EXPECT_EQ(link.run({IBV_WR_RDMA_WRITE}).opcode, IBV_WC_RDMA_WRITE);
        EXPECT_EQ(link.run({IBV_WR_RDMA_READ}).byte_len, 0U);
        EXPECT_EQ(link.run({IBV_WR_SEND}).opcode, IBV_WC_SEND);
    } else {
        const ibv_wc wc = link.received();
        EXPECT_EQ(wc.wr_id, 7U);
        EXPECT_EQ(wc.byte_len, 0U);
    }
}

TEST_F(Transfer, TheServerMaySpeakFirst) {
    const Link link = connect();
    const Buffer buffer = make_buffer(5);
    if (client) link.receive({buffer.sge()});
    meet();
    if (server) {
        buffer.put(0, "hello");
        link.run({.sges = {buffer.sge()}});
    } else {
        link.received();
        EXPECT_EQ(buffer.get(0, 5), "hello");
    }
}

TEST_F(Transfer, AReadIsServedWhileTheApplicationSleeps) {
    const Link link = connect();
    const Buffer buffer = make_buffer(8 * mib);
    if (server) buffer.put(0, pattern(4, buffer.size));
    // A thread that polled hard and then stopped without notice is the hardest case.
    for (int i = 0; i < 20'000; ++i) ASSERT_TRUE(drain(link.qp->recv_cq).empty());
    const Remote source = exchange(buffer.remote());
    if (client) {
        link.run({IBV_WR_RDMA_READ, {buffer.sge()}, source});
        EXPECT_TRUE(buffer.get(0, buffer.size) == pattern(4, buffer.size));
    }
    meet();
}

TEST_F(Transfer, ABurstOfSmallWritesArrivesThoughTheSenderMakesNoFurtherCall) {
    const Link link = connect();
    const std::size_t count = 60;
    const Buffer buffer = make_buffer(count);
    const Remote target = exchange(buffer.remote());
    if (client) {
        buffer.put(0, pattern(7, count));
        std::vector<Request> requests;
        for (std::size_t i = 0; i < count; ++i) {
            requests.push_back({IBV_WR_RDMA_WRITE, {buffer.sge(i, 1)}, target + i, unsignaled});
        }
        for (const Request& request : requests) link.post(request);
    } else {
        await([&] { return buffer.get(0, count) == pattern(7, count); }, "the last Write");
    }
    meet();
}

TEST_F(Transfer, LargeTransfersInBothDirectionsDoNotDeadlock) {
    const Link link = connect();
    const std::size_t size = 16 * mib;
    const Buffer buffer = make_buffer(3 * size);
    buffer.put(0, pattern(client ? 5 : 6, size));
    link.receive({buffer.sge(size, size)});
    const Remote source = exchange(buffer.remote());
    link.post({IBV_WR_SEND, {buffer.sge(0, size)}, {}, unsignaled});
    link.run({IBV_WR_RDMA_READ, {buffer.sge(2 * size, size)}, source});
    link.received();
    const std::string theirs = pattern(client ? 6 : 5, size);
    EXPECT_TRUE(buffer.get(size, size) == theirs);
    EXPECT_TRUE(buffer.get(2 * size, size) == theirs);
}

TEST_F(Transfer, ReadsBeyondTheOrdWaitTheirTurn) {
    const Link link = connect({.ird = 2, .ord = 2});
    EXPECT_EQ(link.attributes().max_rd_atomic, 2);
    EXPECT_EQ(link.attributes().max_dest_rd_atomic, 2);
    const std::size_t size = 100'000;
    const Buffer buffer = make_buffer(40 * size);
    if (server) buffer.put(0, pattern(7, buffer.size));
    const Remote source = exchange(buffer.remote());
    if (server) return;
    std::vector<Request> reads;
    for (std::size_t i = 0; i < 40; ++i) {
        reads.push_back({IBV_WR_RDMA_READ, {buffer.sge(i * size, size)}, source + i * size});
        reads.back().id = i;
    }
    link.post_list(reads);
    for (const Request& read : reads) {
        const ibv_wc wc = next_completion(link.qp->send_cq);
        EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
        EXPECT_EQ(wc.wr_id, read.id);
    }
    EXPECT_TRUE(buffer.get(0, buffer.size) == pattern(7, buffer.size));
}

TEST_F(Transfer, ThreadsShareAQpACqAndTheMemoryTable) {
    constexpr std::size_t threads = 4;
    constexpr std::size_t each = 250;
    constexpr std::size_t total = threads * each;
    const Link link = connect({.cap = {16, total, 1, 1, 0}});
    const Buffer buffer = make_buffer(total * 8);
    for (std::size_t i = 0; server && i < total; ++i) link.receive({buffer.sge(i * 8, 8)}, i);
    meet();

    std::atomic<std::size_t> completed = 0;
    const auto reap = [&] {
        for (const ibv_wc& wc : drain(client ? link.qp->send_cq : link.qp->recv_cq)) {
            EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
            ++completed;
        }
        return completed == total;
    };
    const auto work = [&](std::size_t first) {
        for (std::size_t i = first; i < first + each; ++i) {
            must(ibv_dereg_mr(must(ibv_reg_mr(pd, buffer.data, 8, all_rights))));
            if (server) continue;
            buffer.word(i) = i;
            await([&] { return reap() || link.try_post({.sges = {buffer.sge(i * 8, 8)}}) == 0; }, "a slot");
        }
        await(reap, "all completions");
    };
    {
        std::vector<std::jthread> workers;
        for (std::size_t thread = 0; thread < threads; ++thread) workers.emplace_back(work, thread * each);
    }
    std::array<std::size_t, threads> next{};
    for (std::size_t i = 0; i < total; ++i) {
        ASSERT_EQ(buffer.word(i) % each, next.at(buffer.word(i) / each)++) << "a thread's order is lost";
    }
}

TEST_F(Transfer, AWriteWithImmediateUsesUpAReceiveAndLeavesItsBufferAlone) {
    const Link link = connect();
    const Buffer buffer = make_buffer(mib);
    for (int i = 0; server && i < 2; ++i) link.receive({buffer.sge(0, 8)}, i);
    const Remote target = exchange(buffer.remote());
    for (const std::uint32_t size : {200'000, 0}) {
        if (client) {
            buffer.put(0, pattern(8, size));
            Request write{IBV_WR_RDMA_WRITE_WITH_IMM, {buffer.sge(0, size)}, target + 8};
            write.immediate_or_key = htonl(0x01020304 + size);
            EXPECT_EQ(link.run(write).opcode, IBV_WC_RDMA_WRITE);
            continue;
        }
        const ibv_wc wc = link.received();
        EXPECT_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
        EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_IMM);
        EXPECT_EQ(ntohl(wc.imm_data), 0x01020304 + size);
        EXPECT_EQ(wc.byte_len, size);
        EXPECT_TRUE(buffer.get(0, 8 + size) == zeros(8) + pattern(8, size));
    }
}

TEST_F(Transfer, OnlyIwarpRefusesASendWithImmediate) {
    const Link link = connect();
    if (server) link.receive({});
    meet();
    if (client) {
        EXPECT_EQ(link.try_post({.opcode = IBV_WR_SEND_WITH_IMM, .immediate_or_key = 5}),
                  iwarp ? EOPNOTSUPP : 0);
        EXPECT_EQ(logged("no Send with Immediate"), iwarp ? 1 : 0);
    } else if (!iwarp) {
        EXPECT_EQ(link.received().imm_data, 5U);
    }
}

TEST_F(HugeMessage, TwoGibibytesArriveAndOneByteMoreIsRefused) {
    constexpr std::size_t pieces = 32;
    constexpr std::size_t piece = 2 * gib / pieces;
    const Link link = connect({.cap = {1, 1, pieces, 1, 0}});
    // The pieces overlap, each a byte further on, so that the sender needs little memory.
    std::string data = pattern(9, piece + pieces);
    const Buffer buffer =
        client ? register_at(data.data(), data.size(), address_of(data.data())) : make_buffer(2 * gib);
    if (server) {
        madvise(buffer.data, buffer.size, MADV_HUGEPAGE);
        link.receive({buffer.sge()});
    }
    meet();
    if (client) {
        Request send;
        for (std::size_t i = 0; i < pieces; ++i) send.sges.push_back(buffer.sge(i, piece));
        ++send.sges[0].length;
        EXPECT_EQ(link.try_post(send), EINVAL);
        --send.sges[0].length;
        link.run(send);
        return;
    }
    // Each piece is given back once it has been checked, so that the receiver needs little too.
    for (std::size_t i = 0; i < pieces; ++i) {
        char* arriving = buffer.data + i * piece;
        const auto matches_from = [&](std::size_t offset) {
            return memcmp(arriving + offset, &data[i + offset], piece - offset) == 0;
        };
        await([&] { return matches_from(piece - 8) && matches_from(0); }, "a piece to arrive intact");
        must(madvise(arriving, piece, MADV_DONTNEED));
    }
    EXPECT_EQ(link.received().byte_len, 2 * gib);
}

Request atomic(ibv_wr_opcode opcode, ibv_sge result, Remote target, std::uint64_t operand,
               std::uint64_t swap = 0) {
    return {.opcode = opcode, .sges = {result}, .remote = target, .compare_or_add = operand, .swap = swap};
}

TEST_F(Atomics, ReturnTheOldValueInHostOrder) {
    const Link link = connect();
    const Buffer buffer = make_buffer(24);
    if (server) buffer.word(1) = 0x01020304'ffffffff;
    const Remote target = exchange(buffer.remote()) + 8;
    if (client) {
        const ibv_sge result = buffer.sge(0, 8);
        EXPECT_EQ(link.run(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, result, target, 2)).opcode, IBV_WC_FETCH_ADD);
        EXPECT_EQ(buffer.word(0), 0x01020304'ffffffffU);
        EXPECT_EQ(link.run(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, result, target, 1, 9)).opcode, IBV_WC_COMP_SWAP);
        EXPECT_EQ(buffer.word(0), 0x01020305'00000001U);
        link.run(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, result, target, 0x01020305'00000001, 42));
        EXPECT_EQ(buffer.word(0), 0x01020305'00000001U);
    }
    meet();
    if (server) {
        EXPECT_EQ(buffer.word(1), 42U);
        EXPECT_EQ(buffer.word(0) | buffer.word(2), 0U);
    }
}

TEST_F(Atomics, AreAtomicAgainstTheProcessor) {
    const Link link = connect();
    const Buffer buffer = make_buffer(16);
    const Remote target = exchange(buffer.remote());
    if (client) {
        for (int i = 0; i < 200; ++i) {
            link.run(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, buffer.sge(0, 8), target, 1));
        }
        link.run(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, buffer.sge(0, 8), target + 8, 1));
        return;
    }
    std::uint64_t own_additions = 0;
    const auto add_until_done = [&] {
        for (int i = 0; i < 1000; ++i, ++own_additions) ++std::atomic_ref{buffer.word(0)};
        return std::atomic_ref{buffer.word(1)} == 1;
    };
    await(add_until_done, "the client's last addition");
    EXPECT_EQ(buffer.word(0), own_additions + 200);
}

TEST_F(Atomics, NeedTheRightAlignmentAndEightBytes) {
    const Buffer open = make_buffer(24);
    const Buffer closed = make_buffer(8, all_rights & ~IBV_ACCESS_REMOTE_ATOMIC);
    expect_denied(connect(),
                  atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, open.sge(0, 8), exchange(closed.remote()), 1));

    const Link link = connect();
    const Remote target = exchange(open.remote());
    if (client) {
        EXPECT_EQ(link.try_post(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, open.sge(0, 4), target, 1)), EINVAL);
        link.post(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, open.sge(0, 8), target + 4, 1));
        EXPECT_EQ(next_completion(link.qp->send_cq).status, IBV_WC_REM_INV_REQ_ERR);
    }
    link.await_error_state();
    EXPECT_EQ(open.get(0, 24) + closed.get(0, 8), zeros(32));
}

constexpr std::uint64_t usual_operations =
    IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
    IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
    IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;

TEST_F(WorkRequestApi, OneBatchCarriesEveryKindOfTransfer) {
    const Link link = connect({.cap = {8, 8, 2, 1, 64}, .send_operations = usual_operations});
    const Buffer buffer = make_buffer(page);
    for (int i = 0; server && i < 2; ++i) link.receive({buffer.sge(200, 16)});
    const Remote target = exchange(buffer.remote());
    if (server) {
        EXPECT_EQ(ntohl(link.received().imm_data), 77U);
        EXPECT_EQ(link.received().byte_len, 6U);
        EXPECT_EQ(buffer.get(100, 7) + buffer.get(200, 6), "efabnewtwonew");
        EXPECT_EQ(buffer.word(0), 9U);
        return;
    }
    ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(link.qp));
    buffer.put(100, "abcdef");
    std::string text = "new";
    ibv_wr_start(qp);
    qp->wr_flags = unsignaled;
    ibv_wr_rdma_write(qp, target.key, target.iova + 100);
    ibv_wr_set_sge_list(qp, 2, std::array{buffer.sge(104, 2), buffer.sge(100, 2)}.data());
    ibv_wr_rdma_write_imm(qp, target.key, target.iova + 104, htonl(77));
    ibv_wr_set_inline_data(qp, text.data(), 3);
    ibv_wr_atomic_fetch_add(qp, target.key, target.iova, 5);
    ibv_wr_set_sge(qp, buffer.mr->lkey, buffer.iova, 8);
    ibv_wr_atomic_cmp_swp(qp, target.key, target.iova, 5, 9);
    ibv_wr_set_sge(qp, buffer.mr->lkey, buffer.iova + 8, 8);
    ibv_wr_rdma_read(qp, target.key, target.iova + 100);
    ibv_wr_set_sge(qp, buffer.mr->lkey, buffer.iova + 300, 7);
    qp->wr_id = 99;
    qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
    ibv_wr_send(qp);
    text = "newtwo";
    ibv_wr_set_inline_data_list(qp, 2, std::array<ibv_data_buf, 2>{{{&text[3], 3}, {text.data(), 3}}}.data());
    text = "gone!!";
    ASSERT_EQ(ibv_wr_complete(qp), 0);
    EXPECT_EQ(next_completion(link.qp->send_cq).wr_id, 99U);
    EXPECT_EQ(buffer.word(1), 5U);
    EXPECT_EQ(buffer.get(300, 7), "efabnew");
}

TEST_F(WorkRequestApi, BindsAndInvalidatesWindows) {
    const Link link = connect({.send_operations = usual_operations});
    ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(link.qp));
    const Buffer buffer = make_buffer(8, local_write | IBV_ACCESS_MW_BIND);
    ibv_mw* window = own(ibv_alloc_mw(pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
    const ibv_mw_bind_info range{buffer.mr, buffer.iova, 8, IBV_ACCESS_REMOTE_WRITE};
    const std::uint32_t key = ibv_inc_rkey(ibv_inc_rkey(window->rkey));
    link.receive({});
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_bind_mw(qp, window, ibv_inc_rkey(window->rkey), &range);
    ibv_wr_local_inv(qp, ibv_inc_rkey(window->rkey));
    ibv_wr_bind_mw(qp, window, key, &range);
    ASSERT_EQ(ibv_wr_complete(qp), 0);
    for (const ibv_wc_opcode opcode : {IBV_WC_BIND_MW, IBV_WC_LOCAL_INV, IBV_WC_BIND_MW}) {
        EXPECT_EQ(next_completion(link.qp->send_cq).opcode, opcode);
    }
    const Remote target = exchange(Remote{buffer.iova, key});
    std::string text = "windowed";
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, target.key, target.iova);
    ibv_wr_set_inline_data(qp, text.data(), 8);
    ibv_wr_send_inv(qp, target.key);
    ASSERT_EQ(ibv_wr_complete(qp), 0);
    EXPECT_EQ(link.received().invalidated_rkey, key);
    EXPECT_EQ(buffer.get(0, 8), text);
}

TEST_F(WorkRequestApi, ABatchThatIsAbortedOrRefusedPostsNothing) {
    const Link link = connect({.cap = {2, 8, 1, 1, 0}, .send_operations = usual_operations});
    const Buffer buffer = make_buffer(page);
    if (server) link.receive({buffer.sge()});
    meet();
    if (server) {
        EXPECT_EQ(link.received().byte_len, 4U);
        return;
    }
    ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(link.qp));
    const auto build = [&](int count, std::uint32_t length) {
        ibv_wr_start(qp);
        for (int i = 0; i < count; ++i) {
            ibv_wr_send(qp);
            ibv_wr_set_sge(qp, buffer.mr->lkey, buffer.iova, length);
        }
    };
    build(1, 1);
    ibv_wr_abort(qp);
    build(3, 2);
    EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
    build(1, 3);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, buffer.data, link.cap.max_inline_data + 1);
    EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
    build(1, 4);
    EXPECT_EQ(ibv_wr_complete(qp), 0);

    EXPECT_EQ(ibv_qp_to_qp_ex(make_qp().qp), nullptr);
    EXPECT_THROW(make_qp({.send_operations = IBV_QP_EX_WITH_TSO}), std::system_error);
    EXPECT_EQ(logged("cannot do send_ops_flags"), 1);
}

}  // namespace
}  // namespace verbs_test
