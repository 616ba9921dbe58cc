// Ordinary and on-demand regions: their size, their iovas and their rights.
#include <sys/mman.h>

#include <array>
#include <bit>
#include <set>

#include "tests/verbs/regions.hpp"

namespace verbs_test {
namespace {

using LargeRegions = Pair;
using MappingCheck = Pair;
using Regions = Pair;
using OnDemand = Pair;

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
        madvise(buffer.data, buffer.size, MADV_NOHUGEPAGE);  // On arm64, one can have 512 MiB.
        expect_reachable(*this, link, buffer.remote() + (huge_buffer - 8), buffer.data + huge_buffer - 8, 8);
    }
    EXPECT_GE(extensions().registered_bytes, 260 * huge_buffer);
}

TEST_F(LargeRegions, AMillionSmallOnesWork) {
    const Link link = connect();
#ifdef __SANITIZE_ADDRESS__
    const std::size_t count = 100'000;  // That build is not optimised, and a million take half a minute.
#else
    const std::size_t count = std::getenv("EMULATED") != nullptr ? 100'000 : 1'000'000;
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

// Linux places other threads' mappings from the top down, so a hole down here stays one.
void* const far_below = std::bit_cast<void*>(std::uintptr_t{0x2000} << 32);

void fill_hole(char* hole) {
    must(mmap(hole, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == hole ? 0
                                                                                                       : -1);
}

TEST_F(MappingCheck, HolesAndMissingRightsAreRefused) {
    // Writable, read-only, writable, inaccessible, writable, a hole, writable.
    char* memory = map(7 * page, far_below);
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

TEST_F(OnDemand, AHoleFailsTheRequestAndWorksOnceItIsMapped) {
    char* memory = map(3 * page, far_below);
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
