// Handles the ids that a forked child inherits. Ports can be bound again; connections stay with the parent.
#include <poll.h>

#include "core/base/system.hpp"
#include "core/settings/refusal.hpp"
#include "provider/cm/id.hpp"

namespace weft::provider::cm {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_pause = 1ms;
constexpr Duration longest_pause = 100ms;
constexpr Duration takeover_warning_delay = 2s;

// A process that has exited keeps its id until it is reaped, so kill(2) would not tell.
bool has_exited(pid_t process) {
    const auto handle = sys::open_with(__NR_pidfd_open, process, 0);
    if (!handle) return sys::call(SYS_kill, process, 0) == failure(std::errc::no_such_process);
    pollfd watched{.fd = handle->get(), .events = POLLIN};
    timespec no_wait{};
    return sys::call(SYS_ppoll, &watched, 1, &no_wait, nullptr, 0) == 1;
}

}  // namespace

void CmChannel::on_watched() {
    if (std::exchange(watched_by_, Device::get().process()) == Device::get().process()) return;
    for (const std::uint32_t handle : handles_) Id::find(handle)->take_over_if_inherited();
}

// Replaces the inherited connector with one of this process, and brings that to the same state.
Result<> Id::reopen_if_inherited() {
    if (!is_inherited()) return {};
    const Address local = connector_->local();
    if (state_ >= State::connecting) {
        return refuse(
            std::errc::operation_not_permitted,
            "the connection with {} was inherited through fork or daemon, and stayed with process {}: "
            "fork before connections are made or requested",
            connector_->remote().to_string(), owner_);
    }
    const Address remote = connector_->remote();
    if (state_ != State::idle) {
        Device::get().adapters().catch_up();
        WEFT_TRY(open_connectors(local, connector_->protocol()));
    }
    if (state_ == State::listening) WEFT_TRY(listen_on_connectors());
    if (state_ >= State::address_resolved) connector_->aim(local, remote, options_);
    owner_ = Device::get().process();
    return {};
}

void Id::take_over_if_inherited() {
    if (!is_inherited() || state_ != State::listening) return;
    // The timer needs the background thread. If that cannot be had, the log says why.
    if (!Device::get().worker().transport()) return;
    takeover_ = std::make_unique<Timer>(Device::get().worker(), [this] { try_to_take_over(); });
    waited_for_owner_ = {};
    try_to_take_over();
}

// While the parent lives, the port is the parent's to serve, or to close and to open again.
void Id::try_to_take_over() {
    if (!is_inherited()) return;
    const bool owner_lives = !has_exited(owner_);
    const Result<> reopened = owner_lives ? failure(std::errc::address_in_use) : reopen_if_inherited();
    if (reopened) return;
    const Duration pause = std::clamp(waited_for_owner_ / 4, shortest_pause, longest_pause);
    const Duration before = std::exchange(waited_for_owner_, waited_for_owner_ + pause);
    takeover_->start(pause);
    if (before >= takeover_warning_delay || waited_for_owner_ < takeover_warning_delay) return;
    log::warn("the inherited listener on {} gets no requests yet: {}", connector_->local().to_string(),
              owner_lives ? fmt::format("its port stays with process {} until that exits", owner_)
                          : log::describe(reopened.error()));
}

}  // namespace weft::provider::cm
