// Fast regions and windows, which requests on a send queue register, bind and invalidate.
#include <sys/mman.h>

#include <array>

#include "tests/verbs/regions.hpp"

namespace verbs_test {
namespace {

using FastRegistration = Pair;
using Windows = Pair;

weftdv_fastreg map_range(ibv_mr* mr, void* address, std::size_t length) {
    weftdv_fastreg request{};
    weftdv_fastreg_init_va(&request, mr, ibv_inc_rkey(mr->rkey), all_rights, address, length);
    return request;
}

ibv_wc complete(const Link& link, ibv_send_wr& request) {
    request.send_flags |= IBV_SEND_SIGNALED;
    must(link.try_post(request));
    return next_completion(link.qp->send_cq);
}

// A fast region that holds one new page.
Buffer map_page(Alone& test, const Link& link) {
    ibv_mr* mr = test.own(weftdv_alloc_mr(test.pd, 1), ibv_dereg_mr);
    char* memory = test.map(page);
    weftdv_fastreg request = map_range(mr, memory, page);
    EXPECT_EQ(complete(link, request.wr).status, IBV_WC_SUCCESS);
    return {memory, page, mr, address_of(memory)};
}

TEST_F(FastRegistration, ScatteredPagesAppearAsOneRangeAtTheHandle) {
    const Link link = connect();
    for (const std::size_t size : {page, 16 * page}) {
        ibv_mr* mr = own(weftdv_alloc_mr(pd, 3), ibv_dereg_mr);
        char* memory = map(7 * size);
        memory += size - address_of(memory) % size;
        std::array<void*, 3> pages{memory + 4 * size, memory, memory + 2 * size};
        const std::uint32_t key = ibv_inc_rkey(mr->rkey);
        weftdv_fastreg request{};
        weftdv_fastreg_init_dma(&request, mr, key, all_rights, kernel_address + 3, 2 * size, pages.data(), 3,
                                size, 100);
        request.wr.wr_id = 8;
        const ibv_wc wc = complete(link, request.wr);
        EXPECT_EQ(wc.opcode, WEFTDV_WC_FASTREG);
        EXPECT_EQ(wc.wr_id, 8U);
        pages = {};
        const std::string data = write_and_read(*this, link, {kernel_address + 3, key}, 2 * size);
        if (client) continue;
        const Buffer all{memory};
        EXPECT_TRUE(all.get(4 * size + 100, size - 100) + all.get(0, size) + all.get(2 * size, 100) == data);
        EXPECT_EQ(all.get(4 * size + 99, 1) + all.get(size, 1) + all.get(2 * size + 100, 1), zeros(3));
    }
}

TEST_F(FastRegistration, IsOrderedWithTheSendQueue) {
    const Link link = connect();
    const Buffer buffer = make_buffer(2 * page);
    for (int i = 0; server && i < 2; ++i) link.receive({buffer.sge(i * 8, 8)});
    const Remote source = exchange(buffer.remote());
    if (server) {
        link.received();
        link.received();
        EXPECT_EQ(buffer.get(0, 16), "first...second..");
        return;
    }
    ibv_mr* mr = own(weftdv_alloc_mr(pd, 1), ibv_dereg_mr);
    buffer.put(0, "first...");
    buffer.put(page, "second..");
    // The fence holds everything back, so that all of it is posted before any of it runs.
    link.post({IBV_WR_RDMA_READ, {buffer.sge(100, 1)}, source, unsignaled});
    for (char* memory : {buffer.data, buffer.data + page}) {
        weftdv_fastreg request = map_range(mr, memory, 8);
        request.access |= IBV_ACCESS_ZERO_BASED;
        request.wr.send_flags = IBV_SEND_FENCE;
        must(link.try_post(request.wr));
        link.post({.sges = {{0, 8, request.key}}, .flags = unsignaled});
        link.post({.opcode = IBV_WR_LOCAL_INV, .immediate_or_key = request.key});
    }
    for (int i = 0; i < 2; ++i) EXPECT_EQ(next_completion(link.qp->send_cq).status, IBV_WC_SUCCESS);
}

TEST_F(FastRegistration, ARequestIsCheckedAgainstItsOwnRegionsDepth) {
    const Link link = connect();
    EXPECT_TRUE(weftdv_is_supported(context->device));
    EXPECT_EQ(error_of(weftdv_alloc_mr(pd, 0)), EINVAL);
    ibv_mr* mr = own(weftdv_alloc_mr(pd, 4), ibv_dereg_mr);
    char* memory = map(6 * page);
    EXPECT_EQ(weftdv_max_transfer(4, page, WEFTDV_ANY_OFFSET), 3 * page + 1);
    for (const std::size_t offset : {std::size_t{0}, std::size_t{512}, page - 1}) {
        const std::uint64_t most = weftdv_max_transfer(4, page, offset);
        weftdv_fastreg request = map_range(mr, memory + offset, most + 1);
        EXPECT_EQ(link.try_post(request.wr), EINVAL);
        request = map_range(mr, memory + offset, most);
        EXPECT_EQ(complete(link, request.wr).status, IBV_WC_SUCCESS);
        expect_reachable(*this, link, {address_of(memory) + offset, request.key}, memory + offset, most);
        link.run({.opcode = IBV_WR_LOCAL_INV, .immediate_or_key = request.key});
    }
    EXPECT_EQ(logged("it lists 5 pages, but its region was allocated for 4"), 3);
}

TEST_F(FastRegistration, MalformedRequestsAreRefused) {
    const Link link = connect();
    ibv_mr* mr = own(weftdv_alloc_mr(pd, 2), ibv_dereg_mr);
    const Buffer buffer = make_buffer(2 * page);
    const std::uint32_t key = mr->rkey;
    const auto error_with = [&](auto weftdv_fastreg::* field, auto value) {
        weftdv_fastreg request = map_range(mr, buffer.data, 2 * page);
        request.*field = value;
        return link.try_post(request.wr);
    };
    EXPECT_EQ(error_with(&weftdv_fastreg::mr, buffer.mr), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::key, key ^ 0x100), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::access, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::iova, UINT64_MAX - page), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::length, 2 * page + 1), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::page_size, 3 * page), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::first_page_offset, page), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::first_page, buffer.data + 8), EINVAL);
    EXPECT_EQ(error_with(&weftdv_fastreg::first_page, nullptr), EFAULT);
    EXPECT_EQ(mr->rkey, key);
    expect_unreachable(*this, link, {0, key});
}

TEST_F(FastRegistration, AValidRegionCannotBeRegisteredAgain) {
    const Link link = connect();
    if (server) return;
    const Buffer buffer = map_page(*this, link);
    weftdv_fastreg again = map_range(buffer.mr, buffer.data, 1);
    EXPECT_EQ(complete(link, again.wr).status, IBV_WC_MW_BIND_ERR);
}

TEST_F(FastRegistration, LocalInvalidationEndsAccessAndTheOldKeyStaysDead) {
    const Link link = connect();
    const Buffer buffer = map_page(*this, link);
    const Remote old = buffer.remote();
    EXPECT_EQ(link.run({.opcode = IBV_WR_LOCAL_INV, .immediate_or_key = old.key}).opcode, IBV_WC_LOCAL_INV);
    expect_unreachable(*this, link, old);
    const Link second = connect();
    weftdv_fastreg request = map_range(buffer.mr, buffer.data, page);
    EXPECT_EQ(complete(second, request.wr).status, IBV_WC_SUCCESS);
    expect_reachable(*this, second, buffer.remote(), buffer.data, page);
    expect_unreachable(*this, second, old);
}

TEST_F(FastRegistration, ASendWithInvalidateEndsAccess) {
    const Link link = connect();
    const Buffer buffer = map_page(*this, link);
    if (server) link.receive({buffer.sge()});
    const Remote theirs = exchange(buffer.remote());
    if (client) {
        buffer.put(0, "done");
        link.run(
            {.opcode = IBV_WR_SEND_WITH_INV, .sges = {buffer.sge(0, 4)}, .immediate_or_key = theirs.key});
    } else {
        const ibv_wc wc = link.received();
        EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_INV);
        EXPECT_EQ(wc.invalidated_rkey, buffer.mr->rkey);
        EXPECT_EQ(buffer.get(0, 4), "done");
    }
    expect_unreachable(*this, link, buffer.remote());
}

TEST_F(FastRegistration, AReadCanInvalidateItsSink) {
    const Link link = connect();
    const Buffer buffer = map_page(*this, link);
    if (server) buffer.put(0, pattern(2, page));
    const Remote source = exchange(buffer.remote());
    if (server) return;
    const unsigned flags = IBV_SEND_SIGNALED | WEFTDV_SEND_INVALIDATE_SINK;
    EXPECT_EQ(link.try_post({IBV_WR_RDMA_WRITE, {buffer.sge()}, source, flags}), EINVAL);
    EXPECT_EQ(link.try_post({IBV_WR_RDMA_READ, {buffer.sge(0, 1), buffer.sge(1, 1)}, source, flags}), EINVAL);
    link.run({IBV_WR_RDMA_READ, {buffer.sge()}, source, flags});
    EXPECT_TRUE(buffer.get(0, page) == pattern(2, page));
    link.post({IBV_WR_RDMA_WRITE, {buffer.sge()}, source});
    EXPECT_EQ(next_completion(link.qp->send_cq).status, IBV_WC_LOC_PROT_ERR);
}

TEST_F(FastRegistration, NobodyCanInvalidateAnOrdinaryRegion) {
    const Buffer buffer = make_buffer(page);
    const Link remote = connect();
    if (server) remote.receive({});
    const std::uint32_t key = exchange(buffer.mr->rkey);
    if (client) remote.post({.opcode = IBV_WR_SEND_WITH_INV, .immediate_or_key = key});
    remote.await_error_state();
    const Link local = connect();
    if (server) {
        local.post({.opcode = IBV_WR_LOCAL_INV, .immediate_or_key = buffer.mr->rkey});
        EXPECT_EQ(next_completion(local.qp->send_cq).status, IBV_WC_MW_BIND_ERR);
    }
    expect_reachable(*this, connect(), buffer.remote(), buffer.data, page);
}

constexpr unsigned bindable = local_write | IBV_ACCESS_MW_BIND;

ibv_wc_status bind_window(const Link& link, ibv_mw* window, const ibv_mw_bind_info& range) {
    if (window->type == IBV_MW_TYPE_1) {
        ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED, .bind_info = range};
        must(ibv_bind_mw(link.qp, window, &bind));
        return next_completion(link.qp->send_cq).status;
    }
    ibv_send_wr request{.opcode = IBV_WR_BIND_MW};
    window->rkey = ibv_inc_rkey(window->rkey);
    request.bind_mw = {window, window->rkey, range};
    return complete(link, request).status;
}

TEST_F(Windows, Type1OpensPartOfARegionToItsDomainUntilRebound) {
    const Link link = connect();
    const Buffer buffer = make_buffer(page, bindable);
    ibv_mw* window = own(ibv_alloc_mw(pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
    ASSERT_EQ(bind_window(link, window, {buffer.mr, buffer.iova + 100, 50, remote_rights}), IBV_WC_SUCCESS);
    const Remote first{buffer.iova + 100, window->rkey};
    expect_reachable(*this, connect(), first, buffer.data + 100, 50);
    expect_unreachable(*this, connect(), first, 51);
    EXPECT_EQ(destroy(buffer.mr), EBUSY);

    ASSERT_EQ(bind_window(link, window, {buffer.mr, buffer.iova, page, remote_rights}), IBV_WC_SUCCESS);
    expect_unreachable(*this, connect(), first);
    expect_reachable(*this, link, {buffer.iova, window->rkey}, buffer.data, page);
    ASSERT_EQ(bind_window(link, window, {buffer.mr, buffer.iova, 0, 0}), IBV_WC_SUCCESS);
    expect_unreachable(*this, link, {buffer.iova, window->rkey});
    EXPECT_EQ(destroy(buffer.mr), 0);
}

TEST_F(Windows, Type2BelongsToOneQpUntilInvalidated) {
    const Link link = connect();
    const Buffer buffer = make_buffer(page, bindable);
    ibv_mw* window = own(ibv_alloc_mw(pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
    ASSERT_EQ(
        bind_window(link, window, {buffer.mr, buffer.iova + 9, 50, remote_rights | IBV_ACCESS_ZERO_BASED}),
        IBV_WC_SUCCESS);
    expect_reachable(*this, link, {0, window->rkey}, buffer.data + 9, 50);
    expect_unreachable(*this, connect(), {0, window->rkey});
    link.run({.opcode = IBV_WR_LOCAL_INV, .immediate_or_key = window->rkey});
    expect_unreachable(*this, link, {0, window->rkey});

    const Link second = connect();
    ASSERT_EQ(bind_window(second, window, {buffer.mr, buffer.iova, 8, IBV_ACCESS_REMOTE_READ}),
              IBV_WC_SUCCESS);
    expect_unreachable(*this, second, {buffer.iova, window->rkey}, 1, IBV_WR_RDMA_WRITE);
}

TEST_F(Windows, ABindNeedsTheRegionsConsentAndRange) {
    EXPECT_EQ(error_of(ibv_alloc_mw(pd, static_cast<ibv_mw_type>(3))), EINVAL);
    const Buffer open = make_buffer(page, bindable);
    const Buffer unbindable = make_buffer(page, all_rights);
    const Buffer read_only = make_buffer(page, IBV_ACCESS_MW_BIND);
    for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
        ibv_mw* window = own(ibv_alloc_mw(pd, type), ibv_dealloc_mw);
        for (const ibv_mw_bind_info& range : {ibv_mw_bind_info{open.mr, open.iova + 1, page, remote_rights},
                                              {unbindable.mr, unbindable.iova, 1, remote_rights},
                                              {read_only.mr, read_only.iova, 1, remote_rights}}) {
            const Link link = connect();
            if (server) continue;
            EXPECT_EQ(bind_window(link, window, range), IBV_WC_MW_BIND_ERR);
        }
    }
}

}  // namespace
}  // namespace verbs_test
