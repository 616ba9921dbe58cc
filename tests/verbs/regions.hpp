// What the tests of regions share: a round trip through a key that the server has advertised.
#pragma once

#include "tests/verbs/harness.hpp"

namespace verbs_test {

inline constexpr std::uint64_t kernel_address = 0xffff'8880'1234'5000;

// The client writes through the server's `advertised` and reads it back. Both get the bytes that it wrote.
inline std::string write_and_read(Pair& test, const Link& link, Remote advertised, std::size_t size) {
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

inline void expect_reachable(Pair& test, const Link& link, Remote advertised, const char* memory,
                             std::size_t size) {
    const std::string data = write_and_read(test, link, advertised, size);
    EXPECT_TRUE(test.client || std::string_view(memory, size) == data) << std::hex << advertised.iova;
}

inline void expect_unreachable(Pair& test, const Link& link, Remote advertised, std::size_t size = 1,
                               ibv_wr_opcode opcode = IBV_WR_RDMA_READ) {
    const Buffer own = test.make_buffer(size);
    own.put(0, pattern(1, size));
    test.expect_denied(link, {opcode, {own.sge()}, test.exchange(advertised)});
}

}  // namespace verbs_test
