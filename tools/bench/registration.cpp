// Measures memory registration through libibverbs, on the first device. Prints its figures as JSON.
// Usage: registration REGIONS MAPPINGS, the sizes of the crowds that it also measures among.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <array>

#include "core/settings/quantity.hpp"
#include "tools/bench/measuring.hpp"

namespace weft::bench {
namespace {

constexpr std::size_t page = 4096;
constexpr std::size_t tebibyte = 1ULL << 40;
constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

ibv_pd* open_first_device() {
    ibv_device** devices = ibv_get_device_list(nullptr);
    if (devices == nullptr || devices[0] == nullptr) errx(1, "there is no device; use `weft run`");
    ibv_context* context = ibv_open_device(devices[0]);
    ibv_pd* pd = context != nullptr ? ibv_alloc_pd(context) : nullptr;
    if (pd == nullptr) err(1, "cannot open the device");
    ibv_free_device_list(devices);
    return pd;
}

ibv_mr* register_region(ibv_pd* pd, void* memory, std::size_t length) {
    ibv_mr* region = ibv_reg_mr(pd, memory, length, all_rights);
    if (region == nullptr) err(1, "cannot register %zu bytes", length);
    return region;
}

void* map(std::size_t length, int rights) {
    void* memory = mmap(nullptr, length, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) err(1, "cannot map %zu bytes", length);
    return memory;
}

// In batches, because reading the clock costs a good part of one.
template <typename Work>
double typical_time(Work work) {
    const std::size_t batch = microseconds_for(work) > 100 ? 1 : 100;
    const auto run_batch = [&] {
        for (std::size_t i = 0; i < batch; ++i) work();
    };
    return time_each(batch == 1 ? 20 : 100, run_batch).median / static_cast<double>(batch);
}

// PROCMAP_QUERY, which needs Linux 6.11. Its argument begins with its size, flags and the address.
double query_time(void* memory) {
    const int maps = checked(open("/proc/self/maps", O_RDONLY), "/proc/self/maps");
    using Query = std::array<std::uint64_t, 13>;
    bool works = true;
    const double time = typical_time([&] {
        Query query{sizeof query, 0, reinterpret_cast<std::uintptr_t>(memory)};
        works = ioctl(maps, _IOWR('f', 17, Query), &query) == 0;
    });
    return works ? time : 0;
}

// The shim stands before `free`, and the C library's own is the baseline.
double nanoseconds_added_to_free() {
    const auto time_with = [](void (*release)(void*)) {
        return typical_time([&] { release(std::malloc(64)); });
    };
    auto* own = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "__libc_free"));
    return 1000 * (time_with(std::free) - time_with(own));
}

void measure(std::size_t regions, std::size_t mappings) {
    ibv_pd* pd = open_first_device();
    void* memory = map(tebibyte, PROT_READ | PROT_WRITE);

    // This is the process's first registration, so it also pays for whatever is set up on demand.
    used_kibibytes();  // The first reading brings in the code that reads.
    const double used_before = used_kibibytes();
    ibv_mr* large = nullptr;
    const double large_time = microseconds_for([&] { large = register_region(pd, memory, tebibyte); });
    fmt::print(R"({{"1 TiB us": {}, "1 TiB added KiB": {})", large_time, used_kibibytes() - used_before);
    fmt::print(R"(, "free ns": {})", nanoseconds_added_to_free());
    ibv_dereg_mr(large);

    const auto small_time = [&] {
        return typical_time([&] { ibv_dereg_mr(register_region(pd, memory, page)); });
    };
    const double alone = small_time();
    fmt::print(R"(, "4 KiB us": {})", alone);
    if (const double query = query_time(memory); query != 0)
        fmt::print(R"(, "query us": {}, "above query us": {})", query, alone - query);

    std::vector<ibv_mr*> crowd(regions);
    for (ibv_mr*& region : crowd) region = register_region(pd, memory, page);
    fmt::print(R"(, "among regions us": {})", small_time());
    for (ibv_mr* region : crowd) ibv_dereg_mr(region);

    // Neighbours with different rights stay apart.
    for (std::size_t i = 0; i < mappings; ++i) map(page, i % 2 == 0 ? PROT_READ : PROT_NONE);
    fmt::print(", \"among mappings us\": {}}}\n", small_time());
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
    if (argc != 3) errx(2, "usage: registration REGIONS MAPPINGS");
    weft::bench::measure(weft::parse_number(argv[1]).value_or(0), weft::parse_number(argv[2]).value_or(0));
}
