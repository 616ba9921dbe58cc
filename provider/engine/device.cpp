#include "provider/engine/device.hpp"

#include <pthread.h>

#include "core/settings/refusal.hpp"
#include "provider/engine/oom_reserve.hpp"

namespace weft::provider {
namespace {

// 0 and 1 are InfiniBand's management QPs.
constexpr std::uint32_t first_qp_number = 2;
constexpr std::uint32_t numbers_per_prefix = (1U << 16) - first_qp_number;

}  // namespace

Device::Device(Settings settings, Environment environment, const shim::Shim& shim, const Parts& parts)
    : settings_(std::move(settings)),
      shim_(shim),
      parts_(parts),
      memory_(settings_, sys::random(), AddressSpace::fault_in, lock_shared_state),
      adapters_(settings_, std::move(environment), parts.adapter_events) {
    for (std::size_t kind = 0; kind < protocols_.size(); ++kind)
        protocols_.at(kind) = parts.make_protocol(static_cast<ProtocolKind>(kind), *this);
    const ProtocolKind common = common_protocol(settings_);
    if (common != ProtocolKind::roce) spoken_.push_back(&protocol(ProtocolKind::iwarp));
    if (common != ProtocolKind::iwarp) spoken_.push_back(&protocol(ProtocolKind::roce));
    // A RoCE device advertises only as many QPs as it can number.
    if (common == ProtocolKind::roce) settings_.max_qp = std::min(settings_.max_qp, numbers_per_prefix);
}

void Device::create(Settings settings, Environment environment, const shim::Shim& shim, const Parts& parts) {
    PageWatch::own_accessor = WorkerMutex::last_index;
    instance = new Device{std::move(settings), std::move(environment), shim, parts};
    replenish_oom_reserve();
    pthread_atfork([] { instance->worker().mutex().lock(); }, [] { instance->worker().mutex().unlock(); },
                   [] { instance->after_fork_in_child(); });
}

// The child keeps its copies of the verbs objects and may make new connections, but none of the parent's.
void Device::after_fork_in_child() {
    process_ = getpid();
    for (const auto& each : workers_.all()) each->after_fork_in_child();
    address_space_.after_fork();
    memory_.change_secret(sys::random());
    adapters_.after_fork_in_child();
    for (Protocol* each : spoken_) each->after_fork_in_child();
    for (const auto& [fd, channel] : channels_) {
        if (fd == channel->fd()) channel->after_fork_in_child();
    }
    worker().mutex().unlock();
}

// Numbers are taken in rotation, so that each is reused as late as possible.
Result<std::uint32_t> Device::take_qp_number(const Adapter& adapter, ibv_qp_type type) {
    auto prefix = protocol(adapter.spec.protocol).qp_number_prefix(type);
    if (!prefix) return failure(prefix.error());
    if (*prefix != 0 && qps_with_prefix_.at(*prefix) >= numbers_per_prefix) {
        if (adapter.spec.protocol == ProtocolKind::roce || type != IBV_QPT_RC)
            return refuse(std::errc::not_enough_memory, "all {} RoCE QP numbers of this process are in use",
                          numbers_per_prefix);
        prefix = 0;
    }
    std::uint32_t number = 0;
    do {
        number = *prefix == 0 ? ++last_plain_number_ & 0xff'ffff
                              : std::uint32_t{*prefix} << 16 | (++last_prefixed_number_ & 0xffff);
    } while ((number & 0xffff) < first_qp_number || !qp_numbers_.insert(number).second);
    ++qps_with_prefix_.at(number >> 16);
    return number;
}

Result<> Device::open_channel(const std::shared_ptr<Channel>& channel, shim::Claim claim, bool nonblocking) {
    WEFT_TRY(channel->open(nonblocking));
    sys::Descriptor descriptor{channel->fd()};
    // A descriptor that was closed behind the shim's back has left its channel here.
    on_channel_closed(descriptor.get());
    channels_[descriptor.get()] = channel;
    const int fd = descriptor.release();
    if (shim_.claim(fd, claim)) return {};
    on_channel_closed(fd);
    (void)sys::call(SYS_close, fd);
    return failure(std::errc::too_many_files_open);
}

void Device::on_channel_copied(int fd, int copy) {
    const auto channel = find_channel<Channel>(fd);
    if (!channel) return;
    on_channel_closed(copy);
    channel->add_copy(copy);
    channels_[copy] = channel;
}

void Device::on_channel_closed(int fd) {
    if (const auto node = channels_.extract(fd)) node.mapped()->remove_copy(fd);
}

bool Device::take_token(int fd) const {
    std::uint64_t token = 0;
    return shim_.read(fd, &token, sizeof token) == sizeof token;
}

}  // namespace weft::provider
