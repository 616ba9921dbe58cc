// The provider's entry point: when it is loaded, it attaches to the shim and registers as a driver.
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/select.h>

#include "core/memory/registered_pages.hpp"
#include "provider/abi/library.hpp"
#include "provider/assembly.hpp"
#include "provider/check/check.hpp"
#include "provider/cm/commands.hpp"
#include "provider/engine/entry.hpp"
#include "provider/engine/shutdown.hpp"
#include "provider/engine/thread_turn.hpp"
#include "provider/shim/memory_watch.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

void on_closing(int fd) {
    const auto reader = locked([&](Device& device) -> Result<pid_t> {
        const auto channel = device.find_channel<Channel>(fd);
        return channel && !device.settings().strict ? channel->last_reader : 0;
    });
    // Programs such as rping close a channel under an event thread that loops for ever, and exit if that
    // thread's next read fails. On a card, it is asleep in that read by then.
    (void)without_exceptions(
        [&](Device&) { return reader.map([](pid_t thread) { ThreadTurn{thread}.await(); }); });
    (void)locked([&](Device& device) -> Result<> {
        device.on_channel_closed(fd);
        return {};
    });
}

bool on_copied(int fd, int copy) {
    return verb([&](Device& device) -> Result<> {
               device.on_channel_copied(fd, copy);
               return {};
           }) == 0;
}

void set_descriptor_policy(const shim::Shim& shim) {
    static const auto claim = shim.claim;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    sys::descriptor_policy = {
        .lowest = static_cast<int>(std::min<rlim_t>(limit.rlim_max / 2, FD_SETSIZE)),
        .guard = [](int fd, bool guarded) { claim(fd, guarded ? shim::Claim::own : shim::Claim::none); }};
}

constexpr shim::Provider for_shim{.open_cm_channel = cm::open_channel,
                                  .write_verbs_command = write_verbs_command,
                                  .verbs_ioctl = answer_ioctl,
                                  .write_cm_command = cm::write_command,
                                  .read_event = read_event,
                                  .closing = on_closing,
                                  .copied = on_copied,
                                  .leaving = [] { deliver_completed_requests(); },
                                  .staying = resume_requests,
                                  .watching = cm::on_channel_watched};

constexpr abi::Driver driver{
    .operations = {.name = abi::Driver::name,
                   .lowest_kernel_abi = 0,
                   .highest_kernel_abi = UINT32_MAX,
                   .matches =
                       [](const void* found) {
                           return Device::get().adapters().find(
                                      static_cast<const abi::SysfsDevice*>(found)->name.data()) != nullptr &&
                                  abi::learn_layout(found);
                       },
                   .open_context = open_context,
                   .allocate_device = [](const void*) { return new (std::nothrow) abi::Device{}; },
                   .free_device = [](abi::Device* device) { delete device; }},
    .size = sizeof(abi::Driver),
    .query_device = query_extensions,
    .allocate_fast_region = allocate_fast_region};

// UCX passes an iWARP device over without a word, and then uses TCP.
void advise_ucx_users(const Settings& settings) {
    if (std::ranges::count(devices_of(settings), ProtocolKind::roce, &DeviceSpec::protocol) != 0) return;
    void* ucx = dlopen("libuct_ib.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (ucx == nullptr) return;
    log::warn("UCX takes only RoCE devices, so it will not use weft: run with `--protocol roce`");
    dlclose(ucx);
}

[[gnu::constructor]] void on_load() {
    auto* attach = reinterpret_cast<shim::Attach*>(dlsym(RTLD_DEFAULT, shim::attach_symbol));
    auto* watch_memory = reinterpret_cast<shim::WatchMemory*>(dlsym(RTLD_DEFAULT, shim::watch_memory_symbol));
    if (attach == nullptr || watch_memory == nullptr) {
        return log::error("libweft-shim.so is not in LD_PRELOAD: start the program with `weft run`");
    }
    Environment environment = current_or_saved_environment(attach(nullptr)->saved_environment);
    auto settings = settings_from(environment);
    if (!settings) return log::error("{}", settings.error());
    log::set_level(settings->log);
    advise_ucx_users(*settings);
    const shim::Shim& shim = *attach(&for_shim);
    set_descriptor_policy(shim);
    shim::memory_watch = watch_memory();
    registered_pages = shim::memory_watch->pages;
    settings->guard_memory |= check::is_wanted(settings->check) || !shim::memory_watch->sees_allocator;
    assemble_device(std::move(*settings), std::move(environment), shim);
    abi::register_driver(driver);
}

}  // namespace
}  // namespace weft::provider
