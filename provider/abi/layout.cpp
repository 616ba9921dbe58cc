// The library opens a twin of a device, whose table holds a different stub in each slot. Most verbs are
// copied from there to a field of the public structures, which shows their slot. The other three are called.
#include "provider/abi/layout.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <set>

#include "core/base/bytes.hpp"
#include "core/base/log.hpp"

namespace weft::abi {
namespace {

// libibverbs' lock on its list of devices keeps two trials apart.
struct Trial {
    EntryPoints calls;
    void* block = nullptr;
    ibv_context* context = nullptr;
    std::optional<std::size_t> reached;
} trial;

constexpr std::size_t trial_block_size = 4096;

template <std::size_t Slot>
void* stub() {
    trial.reached = Slot;
    return nullptr;
}

constexpr auto stubs = []<std::size_t... Slot>(std::index_sequence<Slot...>) {
    return std::array{stub<Slot>...};
}(std::make_index_sequence<Layout::most_slots>{});

template <typename Function>
std::optional<std::size_t> slot_of(Function* function) {
    const auto found =
        std::ranges::find(stubs, reinterpret_cast<void* (*)()>(reinterpret_cast<void*>(function)));
    return found != stubs.end() ? std::optional<std::size_t>{found - stubs.begin()} : std::nullopt;
}

template <typename Function, typename... Arguments>
std::optional<std::size_t> slot_reached_by(Function* function, Arguments... arguments) {
    trial.reached.reset();
    if (function != nullptr) function(arguments...);
    return trial.reached;
}

void* open_trial_context(ibv_device* device, int command_fd, void* /*private_data*/) {
    trial.block = trial.calls.allocate(device, command_fd, trial_block_size, nullptr, RDMA_DRIVER_UNKNOWN);
    if (trial.block == nullptr) return nullptr;
    trial.calls.set_operations(trial.block, static_cast<const void*>(stubs.data()));
    // An ibv_context begins with its device.
    const std::span words{static_cast<ibv_device**>(trial.block),
                          (trial_block_size - sizeof(ibv_context)) / sizeof(void*)};
    trial.context = reinterpret_cast<ibv_context*>(std::to_address(std::ranges::find(words, device)));
    trial.context->async_fd = command_fd;  // Otherwise the library asks the kernel for one.
    return trial.block;
}

template <typename Function>
Result<void, std::string> find(void* library, Function*& function, const std::string& name) {
    function = reinterpret_cast<Function*>(dlsym(library, name.c_str()));
    if (function == nullptr) return failure("it lacks " + name);
    return {};
}

// libibverbs clears a `_compat_` field if its verb's arguments change, so those are proved too.
std::map<std::string_view, std::optional<std::size_t>> try_verbs(verbs_context& extended,
                                                                 int (*close)(ibv_context*)) {
    ibv_context* context = &extended.context;
    const ibv_context_ops& plain = context->ops;
    ibv_cq_init_attr_ex cq{};
    ibv_port_attr port{};
    return {
        {"advise_mr", slot_of(extended.advise_mr)},
        {"alloc_mw", slot_of(plain.alloc_mw)},
        {"alloc_parent_domain", slot_of(extended.alloc_parent_domain)},
        {"alloc_pd", slot_of(plain._compat_alloc_pd)},
        {"alloc_td", slot_of(extended.alloc_td)},
        {"attach_mcast", slot_of(plain._compat_attach_mcast)},
        {"bind_mw", slot_of(plain.bind_mw)},
        {"create_ah", slot_of(plain._compat_create_ah)},
        {"create_cq", slot_of(plain._compat_create_cq)},
        {"create_qp", slot_of(plain._compat_create_qp)},
        {"create_qp_ex", slot_of(extended.create_qp_ex)},
        {"create_srq", slot_of(plain._compat_create_srq)},
        {"dealloc_mw", slot_of(plain.dealloc_mw)},
        {"dealloc_pd", slot_of(plain._compat_dealloc_pd)},
        {"dealloc_td", slot_of(extended.dealloc_td)},
        {"dereg_mr", slot_of(plain._compat_dereg_mr)},
        {"destroy_ah", slot_of(plain._compat_destroy_ah)},
        {"destroy_cq", slot_of(plain._compat_destroy_cq)},
        {"destroy_qp", slot_of(plain._compat_destroy_qp)},
        {"destroy_srq", slot_of(plain._compat_destroy_srq)},
        {"detach_mcast", slot_of(plain._compat_detach_mcast)},
        {"modify_cq", slot_of(extended.modify_cq)},
        {"modify_qp", slot_of(plain._compat_modify_qp)},
        {"modify_srq", slot_of(plain._compat_modify_srq)},
        {"poll_cq", slot_of(plain.poll_cq)},
        {"post_recv", slot_of(plain.post_recv)},
        {"post_send", slot_of(plain.post_send)},
        {"post_srq_recv", slot_of(plain.post_srq_recv)},
        {"query_device", slot_of(plain._compat_query_device)},
        {"query_device_ex", slot_of(extended.query_device_ex)},
        {"query_qp", slot_of(plain._compat_query_qp)},
        {"query_rt_values", slot_of(extended.query_rt_values)},
        {"query_srq", slot_of(plain._compat_query_srq)},
        {"reg_mr", slot_of(plain._compat_reg_mr)},
        {"req_notify_cq", slot_of(plain.req_notify_cq)},
        {"rereg_mr", slot_of(plain._compat_rereg_mr)},
        {"resize_cq", slot_of(plain._compat_resize_cq)},
        {"create_cq_ex", slot_reached_by(extended.create_cq_ex, context, &cq)},
        {"query_port", slot_reached_by(extended.query_port, context, std::uint8_t{1}, &port, sizeof port)},
        {"free_context", slot_reached_by(close, context)}};
}

// The flag is tried in each word, until ibv_qp_to_qp_ex accepts the QP.
Result<std::size_t, std::string> find_qp_flags(void* library) {
    ibv_qp_ex* (*to_extended)(ibv_qp*) = nullptr;
    WEFT_TRY(find(library, to_extended, "ibv_qp_to_qp_ex"));
    for (std::size_t offset = offsetof(ibv_qp_ex, wr_abort) + sizeof(void*); offset < sizeof(QueuePair);
         offset += sizeof(void*)) {
        QueuePair qp{};
        std::memcpy(reinterpret_cast<std::byte*>(&qp) + offset, &qp_has_builders, sizeof qp_has_builders);
        if (to_extended(&qp.qp_base) != nullptr) return offset;
    }
    return failure("its extended QPs have an unknown layout");
}

Result<void, std::string> read_context(ibv_context* context, int (*close)(ibv_context*), Layout& layout) {
    verbs_context* extended = context == trial.context ? verbs_get_ctx(context) : nullptr;
    layout.context_offset = address_of(context) - address_of(trial.block);
    if (extended == nullptr || extended->sz != layout.context_offset + sizeof(ibv_context))
        return failure("its contexts have an unknown layout");

    std::set<std::size_t> taken;
    for (const auto& [name, slot] : try_verbs(*extended, close)) {
        if (!slot && name == "query_device")
            continue;  // From release 33 on, query_device_ex serves for both.
        if (!slot || !taken.insert(*slot).second)
            return failure(fmt::format("the place of its {} is unknown", name));
        layout.slots[name] = *slot;
    }
    return {};
}

Result<void, std::string> try_device(void* library, const void* sysfs_device, Layout& layout) {
    ibv_context* (*open)(ibv_device*) = nullptr;
    int (*close)(ibv_context*) = nullptr;
    WEFT_TRY(find(library, open, "ibv_open_device"));
    WEFT_TRY(find(library, close, "ibv_close_device"));
    // If the driver's operations have moved, the library reaches a stub, and opens nothing.
    auto operations = stubs;
    operations[offsetof(DriverOperations, open_context) / sizeof(void*)] =
        reinterpret_cast<void* (*)()>(reinterpret_cast<void*>(open_trial_context));
    Device twin{.operations = reinterpret_cast<const DriverOperations*>(operations.data())};
    twin.for_libibverbs.fill(address_of(sysfs_device));  // The library looks for it in one of these words.
    ibv_context* context = open(&twin.device);
    if (context == nullptr || trial.block == nullptr)
        return failure("it opened no device: " + log::describe(std::errc{errno}));

    auto outcome = read_context(context, close, layout);
    trial.context->async_fd = -1;
    trial.calls.finish(trial.block);
    std::free(trial.block);
    return outcome;
}

}  // namespace

Result<EntryPoints, std::string> EntryPoints::find_in(void* library) {
    // The name ends in the number of the private ABI, which is that of a release.
    constexpr unsigned oldest_abi = 25;
    constexpr unsigned newest_abi = 999;
    EntryPoints calls;
    for (unsigned abi = oldest_abi;
         !find(library, calls.add_driver, fmt::format("verbs_register_driver_{}", abi)); ++abi) {
        if (abi == newest_abi) return failure("it is older than rdma-core 25");
    }
    WEFT_TRY(find(library, calls.allocate, "_verbs_init_and_alloc_context"));
    WEFT_TRY(find(library, calls.set_operations, "verbs_set_ops"));
    WEFT_TRY(find(library, calls.finish, "verbs_uninit_context"));
    calls.imports_contexts = dlsym(library, "ibv_import_device") != nullptr;
    dlerror();  // A name that was not found is not the program's error.
    return calls;
}

Result<Layout, std::string> Layout::learn(void* library, const EntryPoints& calls, const void* sysfs_device) {
    const auto flags = find_qp_flags(library);
    if (!flags) return failure(flags.error());
    trial = {calls};
    Layout layout{.qp_flags_offset = *flags};
    WEFT_TRY(try_device(library, sysfs_device, layout));
    return layout;
}

}  // namespace weft::abi
