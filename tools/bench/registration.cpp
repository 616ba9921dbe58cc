// Measures memory registration through libibverbs, on the first device. Prints its figures as JSON.
#include <err.h>
#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <chrono>
#include <fstream>
#include <string>

namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::size_t tebibyte = 1ULL << 40;
constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

// Resident memory and page tables.
long used_kibibytes() {
    std::ifstream status{"/proc/self/status"};
    long total = 0;
    for (std::string word; status >> word;) {
        long amount = 0;
        if (word == "VmRSS:" || word == "VmPTE:") status >> amount;
        total += amount;
    }
    return total;
}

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

}  // namespace

int main() {
    ibv_pd* pd = open_first_device();
    void* memory =
        mmap(nullptr, tebibyte, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) err(1, "cannot map 1 TiB");

    // This is the process's first registration, so it also pays for whatever is set up on demand.
    used_kibibytes();  // The first reading brings in the code that reads.
    const long used_before = used_kibibytes();
    auto start = Clock::now();
    ibv_mr* large = register_region(pd, memory, tebibyte);
    const Microseconds large_time = Clock::now() - start;
    const long added = used_kibibytes() - used_before;
    ibv_dereg_mr(large);

    constexpr int repeats = 10'000;
    start = Clock::now();
    for (int i = 0; i < repeats; ++i) ibv_dereg_mr(register_region(pd, memory, 4096));
    const Microseconds small_time = (Clock::now() - start) / repeats;

    fmt::print("{{\"1 TiB us\": {}, \"1 TiB added KiB\": {}, \"4 KiB us\": {}}}\n", large_time.count(), added,
               small_time.count());
}
