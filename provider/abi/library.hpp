// The libibverbs that has loaded us: its private entry points, and its layout of the structures that vary.
#pragma once

#include <span>
#include <string_view>

#include "provider/abi/structures.hpp"

namespace weft::abi {

// A verb, under the name that libibverbs has for it. It must be one that layout.cpp finds. Verbs that are
// left out answer EOPNOTSUPP.
struct Operation {
    template <typename Function>
    Operation(std::string_view verb, Function* implementation)
        : name(verb), function(reinterpret_cast<void*>(implementation)) {}

    std::string_view name;
    void* function;
};

// If the library's layout cannot be proved, one of these two logs why, and there is no device.
void register_driver(const Driver& driver);
bool learn_layout(const void* sysfs_device);

// Takes over `command_fd`. `owner` is what `owner_of` then gives. On failure, returns null and sets errno.
ibv_context* allocate_context(ibv_device* device, int command_fd, std::span<const Operation> operations,
                              void* owner);
void free_context(ibv_context* context);
void* owner_of(ibv_context* context);
// Returns what libibverbs wants back from `open_context`.
void* outer_context(ibv_context* context);

// Lets ibv_qp_to_qp_ex succeed.
void mark_extended(QueuePair& qp);

}  // namespace weft::abi
