// The structures that libibverbs shares with its providers but does not publish.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

struct weftdv_device_attr;

namespace weft::abi {

struct Device;

struct DriverOperations {
    const char* name;
    std::uint32_t lowest_kernel_abi;
    std::uint32_t highest_kernel_abi;
    const void* match_table;
    const void* static_providers;
    bool (*matches)(const void* sysfs_device);
    void* (*open_context)(ibv_device* device, int command_fd, void* private_data);
    void* (*import_context)(ibv_device* device, int command_fd);
    Device* (*allocate_device)(const void* sysfs_device);
    void (*free_device)(Device* device);
};

// libibverbs sees only the first member. libweftdv finds the rest through a device that is named so.
struct Driver {
    static constexpr const char* name = "weft";

    DriverOperations operations;
    std::uint64_t size;  // The size is given because this structure may grow at its end.
    int (*query_device)(ibv_context* context, weftdv_device_attr* attributes);
    ibv_mr* (*allocate_fast_region)(ibv_pd* pd, std::uint32_t max_pages);
};

struct Device {
    ibv_device device;
    const DriverOperations* operations;
    std::array<std::uint64_t, 16> for_libibverbs;  // libibverbs uses five of these words.
};

// What libibverbs has read of a device's folder. Only the start matters here.
struct SysfsDevice {
    std::array<std::uint64_t, 4> links;
    std::uint32_t flags;
    std::array<char, IBV_SYSFS_NAME_MAX> node_name;
    std::uint64_t node_number;
    std::array<char, IBV_SYSFS_NAME_MAX> name;
};

struct MemoryRegion : ibv_mr {
    int type = 0;  // Type 0 is an ordinary region, not an imported or a dma-buf one.
    int access = 0;
};

// After the release's own ibv_qp_ex, which may be longer than our header's, comes a word of flags.
struct QueuePair : ibv_qp_ex {
    std::array<std::uint64_t, 8> for_libibverbs{};
};

}  // namespace weft::abi
