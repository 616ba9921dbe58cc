#include "provider/engine/device.hpp"

#include <pthread.h>

#include <bit>

#include "core/base/random.hpp"
#include "core/settings/refusal.hpp"
#include "provider/engine/oom_reserve.hpp"

namespace weft::provider {
namespace {

// 0 and 1 are InfiniBand's management QPs.
constexpr std::uint32_t first_qp_number = 2;

}  // namespace

Device::Device(Settings settings, const shim::Shim& shim, std::uint64_t guid, const Parts& parts)
    : settings_(std::move(settings)),
      shim_(shim),
      guid_(guid),
      parts_(parts),
      memory_(settings_, sys::random(), AddressSpace::fault_in, lock_shared_state),
      protocol_(parts.make_protocol(settings_, worker(), guid)),
      // A random start keeps late packets for a process that has gone from finding a QP of its successor.
      last_qp_number_(settings_.protocol == ProtocolKind::roce ? static_cast<std::uint16_t>(sys::random())
                                                               : 0) {
    // The device advertises only as many QPs as it can number.
    const std::uint32_t numbers = protocol_->qp_number_count();
    settings_.max_qp = std::min(settings_.max_qp, numbers - first_qp_number);
    qp_numbers_in_use_.resize(std::clamp(std::bit_ceil(2 * settings_.max_qp), 1U << 16, numbers));
}

void Device::create(Settings settings, const shim::Shim& shim, std::uint64_t guid, const Parts& parts) {
    PageWatch::own_accessor = WorkerMutex::last_index;
    instance = new Device{std::move(settings), shim, guid, parts};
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
    protocol_->after_fork_in_child();
    for (const auto& [fd, channel] : channels_) {
        if (fd == channel->fd()) channel->after_fork_in_child();
    }
    worker().mutex().unlock();
}

// Numbers are taken in rotation, so that each is reused as late as possible.
Result<std::uint32_t> Device::take_qp_number() {
    const auto prefix = protocol_->qp_number_prefix();
    if (!prefix) return failure(prefix.error());
    for (std::size_t tries = 0; tries < qp_numbers_in_use_.size(); ++tries) {
        last_qp_number_ = (last_qp_number_ + 1) % qp_numbers_in_use_.size();
        if (last_qp_number_ < first_qp_number || qp_numbers_in_use_[last_qp_number_]) continue;
        qp_numbers_in_use_[last_qp_number_] = true;
        return std::uint32_t{*prefix} << 16 | last_qp_number_;
    }
    return refuse(std::errc::not_enough_memory, "all {} QP numbers of this process are in use",
                  qp_numbers_in_use_.size() - first_qp_number);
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
