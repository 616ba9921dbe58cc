#include "provider/verbs/events.hpp"

#include <rdma/ib_user_verbs.h>

#include "provider/engine/event_wait.hpp"
#include "provider/verbs/strict.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

Result<> create_completion_channel(Device& device, ByteView arguments) {
    ib_uverbs_create_comp_channel command{};
    if (arguments.size() < sizeof command) return failure(std::errc::invalid_argument);
    std::memcpy(&command, arguments.data(), sizeof command);
    const auto channel = std::make_shared<VerbsChannel>(sizeof(ib_uverbs_comp_event_desc));
    channel->assignment = device.workers().assign();
    WEFT_TRY(device.open_channel(channel, shim::Claim::event_channel));
    pointer_from<ib_uverbs_create_comp_channel_resp>(command.response)->fd = channel->fd();
    return {};
}

}  // namespace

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
    if (record_size == sizeof(ib_uverbs_async_event_desc)) strict::delay_event();
    return value_or(done.map([&] { return static_cast<ssize_t>(record_size); }), -1);
}

Result<> await_acknowledgements(Object& object, pthread_mutex_t& mutex, pthread_cond_t& condition,
                                const Receipts& receipts) {
    // Some programs acknowledge more than they got.
    const auto missing = [&] {
        return static_cast<std::int32_t>(receipts.source.delivered() - receipts.acknowledged);
    };
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += Observer::seconds_until_overdue;
    pthread_mutex_lock(&mutex);
    while (missing() > 0 && pthread_cond_timedwait(&condition, &mutex, &deadline) == 0) {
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
