#include "provider/abi/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/base/log.hpp"
#include "provider/abi/release.hpp"
#include "provider/abi/slots.hpp"

namespace weft::abi {
namespace {

struct Library {
    unsigned release = 0;
    Layout layout{};
    void* (*allocate)(ibv_device*, int fd, std::size_t size, void* offset, std::uint32_t driver_id) = nullptr;
    void (*set_operations)(void* context, const void* table) = nullptr;
    void (*finish)(void* context) = nullptr;
};

Library library;

std::string real_path_of(void* handle) {
    link_map* map = nullptr;
    std::array<char, PATH_MAX> path{};
    if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
    return realpath(map->l_name, path.data()) != nullptr ? path.data() : map->l_name;
}

}  // namespace

bool register_driver(const Driver& driver) {
    void* handle = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) {
        log::error("the program has not loaded libibverbs.so.1; weft cannot serve a private or static copy");
        return false;
    }
    const std::string path = real_path_of(handle);
    library.release = release_from_path(path).value_or(0);
    const std::optional<Layout> layout = layout_of(library.release);
    if (!layout) {
        log::error("{} is not from rdma-core {} to {}, the releases that weft {} knows: use one of those",
                   path, oldest_release, newest_release, WEFT_VERSION);
        return false;
    }
    library.layout = *layout;

    const std::string version = fmt::format("IBVERBS_PRIVATE_{}", layout->private_abi);
    const auto find = [&]<typename Function>(Function*& function, const std::string& name) {
        function = reinterpret_cast<Function*>(dlvsym(handle, name.c_str(), version.c_str()));
        if (function == nullptr) log::error("{} lacks {}@{}: use a stock rdma-core", path, name, version);
        return function != nullptr;
    };
    void (*add_driver)(const DriverOperations*) = nullptr;
    if (!find(add_driver, fmt::format("verbs_register_driver_{}", layout->private_abi)) ||
        !find(library.allocate, "_verbs_init_and_alloc_context") ||
        !find(library.set_operations, "verbs_set_ops") || !find(library.finish, "verbs_uninit_context")) {
        return false;
    }
    add_driver(&driver.operations);
    return true;
}

// One block holds the release's verbs_context, which ends in the ibv_context, and then the owner.
ibv_context* allocate_context(ibv_device* device, int command_fd, std::span<const Operation> operations,
                              void* owner) {
    std::vector<void*> table;
    for (const Slot& slot : slots) {
        if (slot.since > library.release) continue;
        const auto found = std::ranges::find(operations, slot.name, &Operation::name);
        table.push_back(found == operations.end() ? nullptr : found->function);
    }

    const std::size_t offset = library.layout.context_offset;
    void* block = library.allocate(device, command_fd, offset + sizeof(ibv_context) + sizeof owner, nullptr,
                                   RDMA_DRIVER_UNKNOWN);
    if (block == nullptr) return nullptr;
    library.set_operations(block, static_cast<const void*>(table.data()));
    auto* context = reinterpret_cast<ibv_context*>(static_cast<std::byte*>(block) + offset);
    *reinterpret_cast<void**>(context + 1) = owner;
    return context;
}

void free_context(ibv_context* context) {
    void* block = outer_context(context);
    library.finish(block);
    std::free(block);  // libibverbs allocated it.
}

void* owner_of(ibv_context* context) { return *reinterpret_cast<void**>(context + 1); }

void* outer_context(ibv_context* context) {
    return reinterpret_cast<std::byte*>(context) - library.layout.context_offset;
}

void mark_extended(QueuePair& qp) {
    constexpr std::uint32_t has_builders = 1U << 1;
    const std::size_t flags_at =
        offsetof(ibv_qp_ex, wr_atomic_cmp_swp) + library.layout.builder_slots * sizeof(void*);
    std::memcpy(reinterpret_cast<std::byte*>(&qp) + flags_at, &has_builders, sizeof has_builders);
}

}  // namespace weft::abi
