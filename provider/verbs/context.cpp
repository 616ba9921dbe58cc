// Opening and closing the device.
#include "provider/verbs/context.hpp"

#include <rdma/ib_user_verbs.h>
#include <sys/sysinfo.h>

#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

void close_context(ibv_context* context) {
    (void)verb([&](Device&) -> Result<> {
        Context::all().remove(&Context::of(context));
        delete &Context::of(context);
        return {};
    });
    // This closes descriptors through the shim, which calls back and takes the lock.
    abi::free_context(context);
}

Operations all_operations() {
    Operations operations{{"free_context", close_context}};
    add_query_verbs(operations);
    add_domain_verbs(operations);
    add_memory_verbs(operations);
    add_cq_verbs(operations);
    add_srq_verbs(operations);
    add_qp_verbs(operations);
    add_posting_verbs(operations);
    add_datagram_verbs(operations);
    return operations;
}

}  // namespace

Context::Context(Adapter& adapter)
    : adapter_(adapter), async_channel_(std::make_shared<VerbsChannel>(sizeof(ib_uverbs_async_event_desc))) {}

// As the kernel does, closing frees whatever the application has left.
Context::~Context() {
    for (std::size_t kind = 0; kind < kind_count; ++kind) {
        Observer::tell([&](Observer& observer) {
            for (const auto& object : objects_.at(kind))
                observer.on_destroying(static_cast<Kind>(kind), *object, true);
        });
        in_device(static_cast<Kind>(kind)) -= static_cast<std::uint32_t>(objects_.at(kind).size());
        // A parent domain must go before its PD.
        while (!objects_.at(kind).empty()) objects_.at(kind).pop_back();
    }
}

std::list<Context*>& Context::all() {
    static auto& contexts = *new std::list<Context*>;  // It is still needed while the process exits.
    return contexts;
}

std::uint32_t& Context::in_device(Kind kind) {
    static std::array<std::uint32_t, kind_count> counts{};
    return counts.at(static_cast<std::size_t>(kind));
}

void raise_port_event(const Adapter& adapter, int event) {
    for (Context* context : Context::all()) {
        if (&context->adapter() == &adapter) context->port_events().raise(static_cast<ibv_event_type>(event));
    }
}

void* open_context(ibv_device* device, int command_fd, void* /*private_data*/) {
    const auto opened = without_exceptions([&](Device& engine) -> Result<ibv_context*> {
        auto owner = std::make_unique<Context>(*engine.adapters().find(&device->name[0]));
        owner->command_fd = command_fd;
        // Without netlink, libibverbs has taken sysfs's word, and librdmacm would end connections as on RoCE.
        if (owner->adapter().spec.protocol == ProtocolKind::automatic)
            device->transport_type = IBV_TRANSPORT_IWARP;
        ibv_context* context = abi::allocate_context(device, command_fd, all_operations(), owner.get());
        if (context == nullptr) return failure(std::errc::not_enough_memory);
        const auto& channel = owner->async_channel();
        const auto ready = locked([&](Device& weft) -> Result<> {
            weft.adapters().catch_up();
            std::list<Context*> entry{owner.get()};
            WEFT_TRY(weft.open_channel(channel, shim::Claim::event_channel));
            Context::all().splice(Context::all().end(), entry);
            Device::get().note_use();
            return {};
        });
        if (!ready) {
            abi::free_context(context);
            return failure(ready.error());
        }
        context->async_fd = owner.release()->async_channel()->fd();
        context->num_comp_vectors = std::max(get_nprocs(), 1);  // rxe and siw have as many.
        return context;
    });
    return value_or(opened.map(abi::outer_context), nullptr);
}

}  // namespace weft::provider
