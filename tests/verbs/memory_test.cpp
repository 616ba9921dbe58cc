// Regions and windows: their size, their iovas, their rights, and registering them by request.
#include <sys/mman.h>

#include <array>
#include <set>

#include "tests/verbs/harness.hpp"

namespace verbs_test {
namespace {

using LargeRegions = Pair;
using MappingCheck = Pair;
using Regions = Pair;
using FastRegistration = Pair;
using Windows = Pair;
using OnDemand = Pair;

constexpr std::uint64_t kernel_address = 0xffff'8880'1234'5000;

// The client writes through the server's `advertised` and reads it back. Both get the bytes that it wrote.
std::string write_and_read(Pair& test, const Link& link, Remote advertised, std::size_t size) {
    const Remote target = test.exchange(advertised);
    std::string data = pattern(test.client ? target.iova : advertised.iova, size);
    if (test.client) {
        const Buffer own = test.make_buffer(2 * size);
        own.put(0, data);
        link.run({IBV_WR_RDMA_WRITE, {own.sge(0, size)}, target});
        link.run({IBV_WR_RDMA_READ, {own.sge(size, size)}, target});
        EXPECT_TRUE(own.get(size, size) == data);
    }
    test.meet();
    return data;
}

void expect_reachable(Pair& test, const Link& link, Remote advertised, const char* memory, std::size_t size) {
    const std::string data = write_and_read(test, link, advertised, size);
    EXPECT_TRUE(test.client || std::string_view(memory, size) == data) << std::hex << advertised.iova;
}

void expect_unreachable(Pair& test, const Link& link, Remote advertised, std::size_t size = 1,
                        ibv_wr_opcode opcode = IBV_WR_RDMA_READ) {
    const Buffer own = test.make_buffer(size);
    own.put(0, pattern(1, size));
    test.expect_denied(link, {opcode, {own.sge()}, test.exchange(advertised)});
}

TEST_F(LargeRegions, OneTebibyteWorksFromStartToEnd) {
    const Link link = connect();
    const Buffer all = make_buffer(1024 * gib);
    std::vector<unsigned char> resident(gib / page);
    must(mincore(all.data, gib, resident.data()));
    EXPECT_TRUE(resident == std::vector<unsigned char>(gib / page)) << "registering touched a page";
    const std::size_t size = 100'000;
    for (const std::size_t offset : {std::size_t{0}, 4 * gib - size / 2, 128 * gib + 1, all.size - size}) {
        expect_reachable(*this, link, all.remote() + offset, all.data + offset, size);
        // The region also serves as the local buffers of a Send and a receive.
        if (server) link.receive({all.sge(offset, size)});
        meet();
        if (client) all.put(offset, pattern(offset, size));
        const ibv_wc wc = client ? link.run({.sges = {all.sge(offset, size)}}) : link.received();
        EXPECT_TRUE(all.get(offset, wc.byte_len) == pattern(offset, size));
    }
    expect_unreachable(*this, link, all.remote() + all.size);
}

TEST_F(LargeRegions, TwoHundredAndSixtyHugeBuffersWork) {
    const Link link = connect();
    for (int i = 0; i < 260; ++i) {
        const Buffer buffer = make_buffer(huge_buffer);
        expect_reachable(*this, link, buffer.remote() + (huge_buffer - 8), buffer.data + huge_buffer - 8, 8);
    }
    EXPECT_GE(extensions().registered_bytes, 260 * huge_buffer);
}

TEST_F(LargeRegions, AMillionSmallOnesWork) {
    const Link link = connect();
#ifdef __SANITIZE_ADDRESS__
    const std::size_t count = 100'000;  // That build is not optimised, and a million take half a minute.
#else
    const std::size_t count = 1'000'000;
#endif
    char* memory = map(count * 16);
    std::vector<ibv_mr*> regions;
    for (std::size_t i = 0; server && i < count; ++i) {
        regions.push_back(must(ibv_reg_mr(pd, memory + i * 16, 16, all_rights)));
    }
    for (std::size_t i = 0; i < count; i += count / 9) {
        const Remote remote{address_of(memory + i * 16), server ? regions[i]->rkey : 0};
        expect_reachable(*this, link, remote, memory + i * 16, 16);
    }
    for (ibv_mr* mr : regions) must(ibv_dereg_mr(mr));
}

// If the hole stayed, the next mapping could land there, and be unmapped with the memory around it.
void fill_hole(char* hole) {
    must(mmap(hole, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == hole ? 0
                                                                                                       : -1);
}

TEST_F(MappingCheck, HolesAndMissingRightsAreRefused) {
    // Writable, read-only, writable, inaccessible, writable, a hole, writable.
    char* memory = map(7 * page);
    must(mprotect(memory + page, page, PROT_READ));
    must(mprotect(memory + 3 * page, page, PROT_NONE));
    must(munmap(memory + 5 * page, page));
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory + 4 * page, 3 * page, 0)), EFAULT);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory + 4 * page, page + 1, 0)), EFAULT);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory + 3 * page - 1, 2, 0)), EFAULT);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, page + 1, local_write)), EFAULT);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, nullptr, 1, 0)), EFAULT);
    EXPECT_EQ(logged("not all of them are mapped"), 5);
    fill_hole(memory + 5 * page);
    register_at(memory, 3 * page, 0, IBV_ACCESS_REMOTE_READ);

    // What was true at the last check need not be true now.
    must(mprotect(memory, 4 * page, PROT_READ | PROT_WRITE));
    const Buffer buffer = register_at(memory, 5 * page, 0);
    expect_reachable(*this, connect(), buffer.remote(), memory, buffer.size);
}

TEST_F(Regions, BadFlagsAndRangesThatWrapAreRefused) {
    char* memory = map(page);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, page, IBV_ACCESS_REMOTE_WRITE)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, page, IBV_ACCESS_REMOTE_ATOMIC)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, memory, page, 1 << 19)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr_iova(pd, memory, SIZE_MAX - 1, 0, 0)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr_iova(pd, memory, page, UINT64_MAX - page + 2, 0)), EINVAL);
    EXPECT_EQ(logged(), 5);
}

TEST_F(Regions, AnyIovaWorksLocallyAndOnTheWire) {
    const Link link = connect();
    for (const std::uint64_t iova : {std::uint64_t{0}, kernel_address, 4 * gib - 7, UINT64_MAX - page + 1}) {
        const Buffer buffer = register_at(map(2 * page) + 5, page, iova);
        expect_reachable(*this, link, buffer.remote(), buffer.data, page);
        if (server) link.receive({buffer.sge(page - 3, 3)});
        const Remote source = exchange(buffer.remote());
        if (client) {
            link.run({IBV_WR_RDMA_READ, {buffer.sge()}, source});
            EXPECT_TRUE(buffer.get(0, page) == pattern(iova, page));
            link.run({.sges = {buffer.sge(10, 3)}});
        } else {
            link.received();
            EXPECT_EQ(buffer.get(page - 3, 3), buffer.get(10, 3));
        }
    }
}

TEST_F(Regions, OnlyTheIovaNamesTheMemory) {
    const Buffer zero_based = make_buffer(page, all_rights | IBV_ACCESS_ZERO_BASED);
    const Link link = connect();
    expect_reachable(*this, link, {16, zero_based.mr->rkey}, zero_based.data + 16, 100);
    expect_unreachable(*this, link, {address_of(zero_based.data), zero_based.mr->rkey});
    const Buffer high = register_at(map(page), page, kernel_address);
    expect_unreachable(*this, connect(), {kernel_address & UINT32_MAX, high.mr->rkey});
    const Buffer top = register_at(map(2 * page), page, UINT64_MAX - page + 1);
    expect_unreachable(*this, connect(), {UINT64_MAX, top.mr->rkey}, 2, IBV_WR_RDMA_WRITE);
    EXPECT_EQ(top.get(page - 1, 2), zeros(2));
}

TEST_F(Regions, APeerGetsOnlyWhatWasGranted) {
    char* memory = map(page);
    const Buffer readable = register_at(memory, 8, 8, local_write | IBV_ACCESS_REMOTE_READ);
    const Buffer writable = register_at(memory, 8, 8, local_write | IBV_ACCESS_REMOTE_WRITE);
    expect_unreachable(*this, connect(), readable.remote(), 1, IBV_WR_RDMA_WRITE);
    expect_unreachable(*this, connect(), writable.remote(), 1, IBV_WR_RDMA_READ);
    expect_unreachable(*this, connect(), writable.remote(), 9, IBV_WR_RDMA_WRITE);
    expect_unreachable(*this, connect(), {7, writable.mr->rkey}, 2, IBV_WR_RDMA_WRITE);
    const Link link = connect();
    pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
    const Buffer foreign = register_at(memory, 8, 8);
    pd = link.qp->pd;
    expect_unreachable(*this, link, foreign.remote(), 1, IBV_WR_RDMA_WRITE);
    EXPECT_EQ(std::string(memory, page), zeros(page));
}

TEST_F(Regions, AStaleKeyReachesNoNewerRegion) {
    const Buffer old = make_buffer(page);
    const Remote stale = old.remote();
    EXPECT_EQ(destroy(old.mr), 0);
    std::set<std::uint32_t> indexes{stale.key >> 8};
    for (int i = 0; i < 5000; ++i) {
        const Buffer again = register_at(old.data, page, old.iova);
        ASSERT_TRUE(indexes.insert(again.mr->rkey >> 8).second);
        if (i % 2 == 0) must(destroy(again.mr));
    }
    expect_unreachable(*this, connect(), stale);
}

TEST_F(Regions, ReregistrationChangesRangeRightsAndDomain) {
    const Link link = connect();
    ibv_pd* other_pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
    char* moved = map(page);
    const Buffer buffer = make_buffer(page, 0);
    ibv_mr* mr = buffer.mr;
    must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, all_rights));
    expect_reachable(*this, link, buffer.remote(), buffer.data, page);
    must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, moved, 100, 0));
    EXPECT_EQ(mr->addr, moved);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_WRITE),
              IBV_REREG_MR_ERR_CMD);
    expect_reachable(*this, link, {address_of(moved), mr->rkey}, moved, 100);
    expect_unreachable(*this, link, buffer.remote());

    must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other_pd, nullptr, 0, 0));
    EXPECT_EQ(destroy(other_pd), EBUSY);
    expect_unreachable(*this, connect(), {address_of(moved), mr->rkey});
    pd = other_pd;
    expect_reachable(*this, connect(), {address_of(moved) + 1, mr->rkey}, moved + 1, 99);
}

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

TEST_F(OnDemand, AHoleFailsTheRequestAndWorksOnceItIsMapped) {
    char* memory = map(3 * page);
    must(mprotect(memory + page, page, PROT_NONE));
    const Buffer buffer = register_at(memory, 3 * page, 0, all_rights | IBV_ACCESS_ON_DEMAND);
    const Link link = connect();
    expect_reachable(*this, link, buffer.remote(), memory, page);
    expect_unreachable(*this, link, buffer.remote() + (page - 1), 2, IBV_WR_RDMA_WRITE);
    expect_unreachable(*this, connect(), buffer.remote() + page);
    must(mprotect(memory + page, page, PROT_READ | PROT_WRITE));
    const Link second = connect();
    expect_reachable(*this, second, buffer.remote(), memory, 3 * page);

    if (server) return;
    must(munmap(memory + page, page));
    second.post({.sges = {buffer.sge()}});
    EXPECT_EQ(next_completion(second.qp->send_cq).status, IBV_WC_LOC_PROT_ERR);
    fill_hole(memory + page);
}

TEST_F(OnDemand, AdviceBringsPagesInAndChecksItsRange) {
    const Buffer buffer = make_buffer(2 * page, all_rights | IBV_ACCESS_ON_DEMAND);
    const Buffer read_only = make_buffer(page, IBV_ACCESS_ON_DEMAND);
    const auto advise = [&](ibv_sge range, std::uint32_t flags = IBV_ADVISE_MR_FLAG_FLUSH) {
        return ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags, &range, 1);
    };
    EXPECT_EQ(advise(buffer.sge(page, page)), 0);
    unsigned char resident = 0;
    must(mincore(buffer.data + page, page, &resident));
    EXPECT_EQ(resident, 1);
    expect_reachable(*this, connect(), buffer.remote(), buffer.data, 2 * page);

    EXPECT_EQ(advise(buffer.sge(1, 2 * page)), EFAULT);
    EXPECT_EQ(advise(read_only.sge()), EPERM);
    EXPECT_EQ(advise(make_buffer(page).sge()), EINVAL);
    EXPECT_EQ(advise(buffer.sge(), 2), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, nullptr, SIZE_MAX, IBV_ACCESS_ON_DEMAND)), EOPNOTSUPP);
}

}  // namespace
}  // namespace verbs_test
