// Opening and closing the device, and the channels that events are read from.
#include "provider/verbs/context.hpp"

#include <rdma/ib_user_verbs.h>

#include "provider/engine/reading.hpp"
#include "provider/stat/stat.hpp"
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
    add_memory_verbs(operations);
    add_cq_verbs(operations);
    add_srq_verbs(operations);
    add_qp_verbs(operations);
    add_posting_verbs(operations);
    add_datagram_verbs(operations);
    return operations;
}

Result<> create_completion_channel(Device& device, ByteView arguments) {
    ib_uverbs_create_comp_channel command{};
    if (arguments.size() < sizeof command) return failure(std::errc::invalid_argument);
    std::memcpy(&command, arguments.data(), sizeof command);
    const auto channel = std::make_shared<VerbsChannel>(sizeof(ib_uverbs_comp_event_desc));
    WEFT_TRY(device.open_channel(channel, shim::Claim::event_channel));
    pointer_from<ib_uverbs_create_comp_channel_resp>(command.response)->fd = channel->fd();
    return {};
}

}  // namespace

Context::Context() : async_channel_(std::make_shared<VerbsChannel>(sizeof(ib_uverbs_async_event_desc))) {}

// As the kernel does, closing frees whatever the application has left.
Context::~Context() {
    for (std::size_t kind = 0; kind < kind_count; ++kind) {
        Observer::tell([&](Observer& observer) {
            for (const auto& object : objects_.at(kind))
                observer.on_destroying(static_cast<Kind>(kind), *object, true);
        });
        in_device(static_cast<Kind>(kind)) -= static_cast<std::uint32_t>(objects_.at(kind).size());
        objects_.at(kind).clear();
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

void* open_context(ibv_device* device, int command_fd, void* /*private_data*/) {
    const auto opened = without_exceptions([&](Device&) -> Result<ibv_context*> {
        auto owner = std::make_unique<Context>();
        ibv_context* context = abi::allocate_context(device, command_fd, all_operations(), owner.get());
        if (context == nullptr) return failure(std::errc::not_enough_memory);
        const auto& channel = owner->async_channel();
        const auto ready = locked([&](Device& weft) -> Result<> {
            std::list<Context*> entry{owner.get()};
            WEFT_TRY(weft.open_channel(channel, shim::Claim::event_channel));
            Context::all().splice(Context::all().end(), entry);
            stats::note_use();
            return {};
        });
        if (!ready) {
            abi::free_context(context);
            return failure(ready.error());
        }
        context->async_fd = owner.release()->async_channel()->fd();
        context->num_comp_vectors = 1;
        return context;
    });
    return value_or(opened.map(abi::outer_context), nullptr);
}

// libibverbs asks the provider for everything but a completion channel.
ssize_t write_verbs_command(const void* command, std::size_t size) {
    const auto done = locked([&](Device& device) -> Result<> {
        ib_uverbs_cmd_hdr header{};
        if (size < sizeof header) return failure(std::errc::invalid_argument);
        std::memcpy(&header, command, sizeof header);
        if (header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) return failure(std::errc::not_supported);
        return create_completion_channel(
            device, ByteView{static_cast<const std::byte*>(command), size}.subspan(sizeof header));
    });
    return error_number(done) == 0 ? static_cast<ssize_t>(size) : -1;
}

ssize_t read_event(int fd, void* record, std::size_t size) {
    // A completion event's record is the first half of an asynchronous event's.
    static_assert(offsetof(ib_uverbs_async_event_desc, element) ==
                  offsetof(ib_uverbs_comp_event_desc, cq_handle));
    if (size < sizeof(ib_uverbs_comp_event_desc))
        return value_or<ssize_t>(failure(std::errc::invalid_argument), -1);
    std::size_t record_size = 0;
    const auto deliver = [&](const VerbsChannel& channel, const VerbsEvent& event) -> Result<> {
        const ib_uverbs_async_event_desc filled{address_of(event.source->deliver()), event.type, 0};
        record_size = std::min(size, channel.record_size());
        std::memcpy(record, &filled, record_size);
        return {};
    };
    const auto done = read_next_event<VerbsChannel>(fd, deliver);
    return value_or(done.map([&] { return static_cast<ssize_t>(record_size); }), -1);
}

Result<> await_acknowledgements(Object& object, pthread_mutex_t& mutex, pthread_cond_t& condition,
                                const std::uint32_t& acknowledged, std::uint32_t delivered) {
    const auto missing = [&] { return static_cast<std::int32_t>(delivered - acknowledged); };
    timespec deadline{};
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += seconds_until_overdue;
    pthread_mutex_lock(&mutex);
    while (missing() > 0 && pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, &deadline) == 0) {
    }
    const std::int32_t overdue = missing();
    pthread_mutex_unlock(&mutex);
    if (overdue <= 0) return {};

    WEFT_TRY(locked([&](Device&) {
        return Observer::ask([&](Observer& observer) {
            return observer.on_acknowledgements_overdue(object, static_cast<std::uint32_t>(overdue));
        });
    }));
    pthread_mutex_lock(&mutex);
    while (missing() > 0) pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    return {};
}

}  // namespace weft::provider
