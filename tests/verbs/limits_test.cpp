// Every limit is reached, and one more is refused. test_verbs.py runs these under each profile, and passes
// the settings that it expects in variables such as EXPECTED_max_qp.
#include <cstdlib>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

using Counts = Alone;
using Sizes = Alone;
using Limits = Pair;
using Budget = Alone;

std::string expected_text(const std::string& setting) {
    const char* value = getenv(("EXPECTED_" + setting).c_str());
    if (value == nullptr) throw std::runtime_error{"set EXPECTED_" + setting + ", as test_verbs.py does"};
    return value;
}

std::uint32_t expected(const std::string& setting) { return std::stoul(expected_text(setting)); }

template <typename T>
void expect_count(int advertised, const char* setting, const std::function<T*()>& create, int (*destroy)(T*),
                  int already = 0) {
    ASSERT_EQ(advertised, expected(setting));
    std::vector<T*> objects(advertised - already);
    for (T*& object : objects) object = must(create(), setting);
    EXPECT_EQ(error_of(create()), advertised == 0 ? EOPNOTSUPP : ENOMEM);
    if (advertised == 0) return;
    must(destroy(objects.back()));
    objects.back() = must(create(), setting);
    for (T* object : objects) must(destroy(object));
}

TEST_F(Counts, ProtectionDomains) {
    expect_count<ibv_pd>(device.max_pd, "max_pd", [&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd, 1);
}

TEST_F(Counts, CompletionQueues) {
    const auto create = [&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); };
    expect_count<ibv_cq>(device.max_cq, "max_cq", create, ibv_destroy_cq);
}

TEST_F(Counts, QueuePairs) {
    ibv_cq* cq = make_cq(1);
    ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
    expect_count<ibv_qp>(device.max_qp, "max_qp", [&] { return ibv_create_qp(pd, &init); }, ibv_destroy_qp);
}

TEST_F(Counts, SharedReceiveQueues) {
    ibv_srq_init_attr init{.attr = {.max_wr = 1}};
    const auto create = [&] { return ibv_create_srq(pd, &init); };
    expect_count<ibv_srq>(device.max_srq, "max_srq", create, ibv_destroy_srq);
}

// Empty regions count too, and spare millions of checks of the address space.
TEST_F(Counts, Regions) {
    const auto create = [&] { return ibv_reg_mr(pd, this, 0, 0); };
    expect_count<ibv_mr>(device.max_mr, "max_mr", create, ibv_dereg_mr);
}

TEST_F(Counts, Windows) {
    const auto create = [&] { return ibv_alloc_mw(pd, IBV_MW_TYPE_2); };
    expect_count<ibv_mw>(device.max_mw, "max_mw", create, ibv_dealloc_mw);
    EXPECT_EQ((device.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0, device.max_mw != 0);
}

int qp_error(Alone& test, const ibv_qp_cap& cap) {
    ibv_cq* cq = test.make_cq(1);
    ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = IBV_QPT_RC};
    ibv_qp* qp = ibv_create_qp(test.pd, &init);
    return qp != nullptr ? ibv_destroy_qp(qp) : errno;
}

// How many times `post` succeeds before it gives ENOMEM.
int room_for(const std::function<int()>& post) {
    int count = 0;
    int error = 0;
    while ((error = post()) == 0) ++count;
    EXPECT_EQ(error, ENOMEM);
    return count;
}

TEST_F(Sizes, QueuePairDepth) {
    const std::uint32_t depth = expected("max_qp_wr");
    ASSERT_EQ(device.max_qp_wr, depth);
    EXPECT_EQ(qp_error(*this, {.max_send_wr = depth + 1}), EINVAL);
    EXPECT_EQ(qp_error(*this, {.max_recv_wr = depth + 1}), EINVAL);
    const Link link = make_qp({.cap = {depth, depth}});
    must(link.try_move(IBV_QPS_INIT));
    ibv_recv_wr receive{};
    ibv_recv_wr* refused_receive = nullptr;
    EXPECT_EQ(room_for([&] { return ibv_post_recv(link.qp, &receive, &refused_receive); }), depth);
    must(link.try_move(IBV_QPS_ERR));
    ibv_send_wr send{};
    ibv_send_wr* refused_send = nullptr;
    EXPECT_EQ(room_for([&] { return ibv_post_send(link.qp, &send, &refused_send); }), depth);
}

TEST_F(Sizes, CompletionQueueDepth) {
    ASSERT_EQ(device.max_cqe, expected("max_cqe"));
    EXPECT_EQ(error_of(ibv_create_cq(context, device.max_cqe + 1, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)), EINVAL);
    ibv_cq* cq = make_cq(device.max_cqe);
    EXPECT_EQ(ibv_resize_cq(cq, device.max_cqe + 1), EINVAL);
    const Link link = make_failed_qp({.recv_cq = cq});
    ibv_recv_wr receive{};
    ibv_recv_wr* refused = nullptr;
    for (int i = 0; i < device.max_cqe; ++i) must(ibv_post_recv(link.qp, &receive, &refused));
    EXPECT_TRUE(take_async_events().empty());
    link.receive({});
    await_async_event(IBV_EVENT_CQ_ERR, cq);
}

TEST_F(Sizes, SharedReceiveQueueDepthAndResizing) {
    const std::string resize = expected_text("srq_resize");
    EXPECT_EQ((device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE) != 0,
              device.max_srq != 0 && resize == "supported");
    if (device.max_srq == 0) return;
    ASSERT_EQ(device.max_srq_wr, expected("max_srq_wr"));
    ibv_srq_init_attr too_deep{.attr = {.max_wr = device.max_srq_wr + 1U}};
    EXPECT_EQ(error_of(ibv_create_srq(pd, &too_deep)), EINVAL);
    ibv_srq_init_attr too_wide{.attr = {.max_wr = 1, .max_sge = device.max_srq_sge + 1U}};
    EXPECT_EQ(error_of(ibv_create_srq(pd, &too_wide)), EINVAL);
    ibv_srq* wide = make_srq(1, device.max_srq_sge);
    EXPECT_EQ(post_to_srq(wide, std::vector<ibv_sge>(device.max_srq_sge)), 0);
    ibv_srq_attr larger{.max_wr = 2};
    EXPECT_EQ(ibv_modify_srq(wide, &larger, IBV_SRQ_MAX_WR),
              resize == "supported" ? 0 : (resize == "einval" ? EINVAL : EOPNOTSUPP));
    ibv_srq* deep = make_srq(device.max_srq_wr);
    ibv_recv_wr receive{};
    ibv_recv_wr* refused = nullptr;
    EXPECT_EQ(room_for([&] { return ibv_post_srq_recv(deep, &receive, &refused); }), device.max_srq_wr);
}

TEST_F(Sizes, RegionLength) {
    ASSERT_EQ(device.max_mr_size, std::stoull(expected_text("max_mr_size")));
    const std::uint64_t limit = std::min(device.max_mr_size, extensions().max_registered_bytes);
    // With no limit, the address space is the limit.
    const std::uint64_t size = std::min<std::uint64_t>(limit, 32 * 1024 * gib);
    char* memory = map(size + 1);
    if (size == limit) {
        EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, size + 1, 0)),
                  limit == device.max_mr_size ? EINVAL : ENOMEM);
    }
    EXPECT_EQ(register_at(memory, size, 0).mr->length, size);
}

TEST_F(Limits, ScatterGatherEntries) {
    const std::uint32_t sends = expected("max_send_sge");
    const std::uint32_t receives = expected("max_recv_sge");
    const std::uint32_t reads = expected("max_read_sge");
    EXPECT_EQ(device.max_sge, std::min(sends, receives));
    EXPECT_EQ(device.max_sge_rd, reads);
    EXPECT_EQ(qp_error(*this, {.max_send_sge = sends + 1}), EINVAL);
    EXPECT_EQ(qp_error(*this, {.max_recv_sge = receives + 1}), EINVAL);

    const Link link = connect({.cap = {4, 4, sends, receives}});
    const std::size_t size = std::size_t{sends} * receives * reads;
    const Buffer buffer = make_buffer(2 * size);
    const auto cut = [&](std::size_t offset, std::size_t count) {
        std::vector<ibv_sge> sges;
        for (std::size_t i = 0; i < count; ++i)
            sges.push_back(buffer.sge(offset + i * size / count, size / count));
        return sges;
    };
    EXPECT_EQ(link.try_receive(cut(0, receives + 1)), EINVAL);
    link.receive(cut(0, receives));
    const Remote theirs = exchange(buffer.remote());
    if (server) return;
    buffer.put(0, pattern(1, size));
    EXPECT_EQ(link.try_post({.sges = cut(0, sends + 1)}), EINVAL);
    link.run({.sges = cut(0, sends)});
    EXPECT_EQ(link.try_post({IBV_WR_RDMA_READ, cut(size, reads + 1), theirs}), EINVAL);
    link.run({IBV_WR_RDMA_READ, cut(size, reads), theirs});
    EXPECT_TRUE(buffer.get(size, size) == pattern(1, size));
}

TEST_F(Limits, InlineData) {
    const std::uint32_t size = expected("max_inline_data");
    EXPECT_EQ(qp_error(*this, {.max_inline_data = size + 1}), EINVAL);
    const Link link = connect({.cap = {1, 1, 1, 1, size}});
    const Buffer buffer = make_buffer(size + 1);
    link.receive({buffer.sge()});
    meet();
    if (client) {
        buffer.put(0, pattern(2, size));
        EXPECT_EQ(link.try_post({.sges = {buffer.sge()}, .flags = IBV_SEND_INLINE}), EINVAL);
        link.post({.sges = {buffer.sge(0, size)}, .flags = IBV_SEND_INLINE});
    } else {
        EXPECT_EQ(buffer.get(0, link.received().byte_len), pattern(2, size));
    }
}

TEST_F(Limits, ReadDepths) {
    ASSERT_EQ(device.max_qp_rd_atom, expected("max_ird"));
    ASSERT_EQ(device.max_qp_init_rd_atom, expected("max_ord"));
    const auto ird = static_cast<std::uint8_t>(device.max_qp_rd_atom);
    const auto ord = static_cast<std::uint8_t>(device.max_qp_init_rd_atom);
    rdma_cm_id* id = resolve(port_of(make_listener()));
    make_qp({}, id);
    // To librdmacm, 255 means "the most that there is".
    for (const auto& [too_many_in, too_many_out] : {std::pair{ird + 1, 1}, {1, ord + 1}}) {
        if (std::max(too_many_in, too_many_out) >= UINT8_MAX) continue;
        rdma_conn_param offer{.responder_resources = static_cast<std::uint8_t>(too_many_in),
                              .initiator_depth = static_cast<std::uint8_t>(too_many_out)};
        EXPECT_EQ(error_of(rdma_connect(id, &offer)), EINVAL);
    }

    const std::size_t depth = std::min(ird, ord);
    const Link link = connect({.cap = {255, 1, 1, 1}, .ird = ird, .ord = static_cast<std::uint8_t>(depth)});
    EXPECT_EQ(link.attributes().max_rd_atomic, depth);
    const Buffer buffer = make_buffer(depth);
    if (server) buffer.put(0, pattern(3, depth));
    const Remote source = exchange(buffer.remote());
    if (server) return;
    std::vector<Request> reads;
    for (std::size_t i = 0; i < depth; ++i)
        reads.push_back({IBV_WR_RDMA_READ, {buffer.sge(i, 1)}, source + i});
    link.post_list(reads);
    for (std::size_t i = 0; i < depth; ++i) next_completion(link.qp->send_cq);
    EXPECT_EQ(buffer.get(0, depth), pattern(3, depth));
}

TEST_F(Limits, PrivateData) {
    // MPA revision 2 takes four bytes, InfiniBand's request has room for 56, and librdmacm counts in 8 bits.
    const std::uint32_t room =
        iwarp ? expected("max_private_data") - (expected("mpa.revision") > 1 ? 4 : 0) : 56;
    const std::string data = pattern(4, std::min<std::size_t>(room, UINT8_MAX));
    rdma_cm_id* id = listen_or_resolve();
    if (server) {
        EXPECT_EQ(next_request(id).private_data, data);
        return meet();
    }
    make_qp({}, id);
    const std::string longer = data + '+';
    rdma_conn_param offer = parameters({}, longer);
    if (room < UINT8_MAX) {
        EXPECT_EQ(error_of(rdma_connect(id, &offer)), EINVAL);
    }
    offer = parameters({}, data);
    must(rdma_connect(id, &offer));
    meet();
}

TEST_F(Limits, FastRegistrationDepthAndPageSizes) {
    const std::uint32_t depth = expected("max_fast_reg_pages");
    ASSERT_EQ(extensions().max_fast_reg_pages, depth);
    EXPECT_EQ(error_of(weftdv_alloc_mr(pd, depth + 1)), EINVAL);
    EXPECT_EQ(logged("max_fast_reg_pages is " + std::to_string(depth)), 1);
    const Link link = connect();
    const Buffer source = make_buffer(4);
    source.put(0, "last");
    const Remote theirs = exchange(source.remote());
    if (server) return;

    ibv_mr* mr = own(weftdv_alloc_mr(pd, depth), ibv_dereg_mr);
    ASSERT_EQ(extensions().page_sizes, device.page_size_cap);
    for (std::uint64_t size = page / 2; size <= 4 * gib; size *= 2) {
        // Every entry of the list names the same page.
        char* memory = map(2 * size);
        memory += size - address_of(memory) % size;
        const std::vector<void*> pages(depth, memory);
        const std::uint64_t length = std::min(depth * size, device.max_mr_size / size * size);
        weftdv_fastreg request{};
        weftdv_fastreg_init_dma(&request, mr, mr->rkey, local_write, 0, length, pages.data(), depth, size, 0);
        const bool offered = (device.page_size_cap & size) != 0;
        EXPECT_EQ(link.try_post(request.wr), offered ? 0 : EINVAL) << size;
        if (!offered) continue;
        link.run({IBV_WR_RDMA_READ, {{length - 4, 4, mr->lkey}}, theirs});
        EXPECT_EQ(std::string(memory + size - 4, 4), "last");
        link.run({.opcode = IBV_WR_LOCAL_INV, .immediate_or_key = mr->lkey});
    }
}

TEST_F(Limits, AFeatureWorksExactlyIfItIsAdvertised) {
    const auto error_unless = [](const char* setting) {
        return expected_text(setting) == "true" ? 0 : EOPNOTSUPP;
    };
    const Link link = connect();
    const Buffer buffer = make_buffer(8);
    link.receive({});
    const Remote target = exchange(buffer.remote());
    if (server) return;
    EXPECT_EQ(device.atomic_cap, error_unless("atomics") == 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE);
    EXPECT_EQ(link.try_post({IBV_WR_ATOMIC_FETCH_AND_ADD, {buffer.sge()}, target, unsignaled}),
              error_unless("atomics"));
    EXPECT_EQ(link.try_post({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .flags = unsignaled}),
              error_unless("immediate_data"));
    link.run({IBV_WR_RDMA_READ});

    EXPECT_EQ(device_ex.cq_mod_caps.max_cq_count, error_unless("cq_moderation") == 0 ? UINT16_MAX : 0);
    ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {UINT16_MAX, UINT16_MAX}};
    EXPECT_EQ(ibv_modify_cq(link.qp->send_cq, &moderation), error_unless("cq_moderation"));

    EXPECT_EQ(device_ex.odp_caps.general_caps != 0, error_unless("on_demand_paging") == 0);
    ibv_mr* mr = ibv_reg_mr(pd, buffer.data, 8, IBV_ACCESS_ON_DEMAND);
    EXPECT_EQ(mr != nullptr ? ibv_dereg_mr(mr) : errno, error_unless("on_demand_paging"));
}

// This runs under the profile chelsio-t6-windows.
TEST_F(Budget, The32ndHugeBufferFailsUntilAnotherIsDeregistered) {
    std::vector<Buffer> buffers(31);
    for (Buffer& buffer : buffers) buffer = make_buffer(huge_buffer);
    char* last = map(huge_buffer);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, last, huge_buffer, all_rights)), ENOMEM);
    EXPECT_EQ(logged("max_registered_bytes is 133143986176 under profile chelsio-t6-windows"), 1);
    EXPECT_EQ(extensions().registered_bytes, 31 * huge_buffer);
    EXPECT_EQ(destroy(buffers[0].mr), 0);
    register_at(last, huge_buffer, 0);
}

TEST_F(Budget, HoldsToTheByteHoweverMemoryIsDivided) {
    const std::uint64_t budget = extensions().max_registered_bytes;
    ASSERT_EQ(budget, 124 * gib);
    char* memory = map(budget + 1);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, budget + 1, 0)), ENOMEM);
    const Buffer most = register_at(memory, budget - 1, 0);
    register_at(memory, 1, 0);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, 1, 0)), ENOMEM);
    EXPECT_NE(ibv_rereg_mr(most.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, memory, budget, 0), 0);
    EXPECT_EQ(ibv_rereg_mr(most.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, memory, 5, 0), 0);
    EXPECT_EQ(extensions().registered_bytes, 6U);
}

}  // namespace
}  // namespace verbs_test
