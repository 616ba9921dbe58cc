#include "provider/abi/library.hpp"

#include <dlfcn.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include <cstdlib>
#include <cstring>

#include "core/base/log.hpp"
#include "provider/abi/layout.hpp"
#include "provider/abi/loaded.hpp"

namespace weft::abi {
namespace {

const char* path = nullptr;
void* library = nullptr;
EntryPoints calls;
const Layout* layout = nullptr;  // It is never destroyed, since a context may be closed at exit.

void refuse_library(const std::string& reason) {
    static bool has_said_so = false;
    if (std::exchange(has_said_so, true)) return;
    log::error("weft {} cannot serve {}, because {}: use another release of rdma-core", WEFT_VERSION, path,
               reason);
}

}  // namespace

void register_driver(const Driver& driver) {
    path = loaded_libibverbs();
    library = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (library == nullptr)
        return log::error("the program has not loaded libibverbs.so.1; weft cannot serve a static copy");
    const auto found = EntryPoints::find_in(library);
    if (!found) return refuse_library(found.error());
    calls = *found;

    static Driver registered = driver;
    if (!calls.imports_contexts) {
        DriverOperations& operations = registered.operations;
        std::memmove(static_cast<void*>(&operations.import_context),
                     static_cast<void*>(&operations.allocate_device), 2 * sizeof(void*));
    }
    calls.add_driver(&registered.operations);
}

bool learn_layout(const void* sysfs_device) {
    if (layout != nullptr) return true;
    try {
        auto learned = Layout::learn(library, calls, sysfs_device);
        if (!learned) return refuse_library(learned.error()), false;
        layout = new Layout{std::move(*learned)};
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

// One block holds the release's verbs_context, which ends in the ibv_context, and then the owner.
ibv_context* allocate_context(ibv_device* device, int command_fd, std::span<const Operation> operations,
                              void* owner) {
    std::array<void*, Layout::most_slots> table{};
    for (const Operation& each : operations) {
        if (each.name != "query_device" || layout->slots.contains(each.name))
            table.at(layout->slots.at(each.name)) = each.function;
    }

    const std::size_t offset = layout->context_offset;
    void* block = calls.allocate(device, command_fd, offset + sizeof(ibv_context) + sizeof owner, nullptr,
                                 RDMA_DRIVER_UNKNOWN);
    if (block == nullptr) return nullptr;
    calls.set_operations(block, static_cast<const void*>(table.data()));
    auto* context = reinterpret_cast<ibv_context*>(static_cast<std::byte*>(block) + offset);
    *reinterpret_cast<void**>(context + 1) = owner;
    return context;
}

void free_context(ibv_context* context) {
    void* block = outer_context(context);
    calls.finish(block);
    std::free(block);  // libibverbs allocated it.
}

void* owner_of(ibv_context* context) { return *reinterpret_cast<void**>(context + 1); }

void* outer_context(ibv_context* context) {
    return reinterpret_cast<std::byte*>(context) - layout->context_offset;
}

void mark_extended(QueuePair& qp) {
    std::memcpy(reinterpret_cast<std::byte*>(&qp) + layout->qp_flags_offset, &qp_has_builders,
                sizeof qp_has_builders);
}

}  // namespace weft::abi
