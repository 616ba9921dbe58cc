// The entry point of the DPDK module, which builds a running transport from the settings.
#include "transport/dpdk/module.hpp"

#include "core/base/random.hpp"
#include "transport/dpdk/dpdk_transport.hpp"
#include "transport/dpdk/eal.hpp"
#include "transport/dpdk/preflight.hpp"

namespace weft::transport::dpdk {
namespace {

Result<tcpip::Config, std::string> stack_config(const DpdkSettings& settings) {
    const auto own = Subnet::parse(settings.address);
    if (!own) return failure("dpdk.address is not set: give the port an address, such as 192.0.2.2/24");
    tcpip::Config config{.address = ip_of(own->address),
                         .prefix_length = own->prefix_length,
                         .mtu = settings.mtu,
                         .vlan = static_cast<std::uint16_t>(settings.vlan),
                         .window = settings.window,
                         .timeout = settings.timeout};
    if (!tcpip::is_unicast(config, config.address)) {
        return failure(fmt::format("dpdk.address is {}, which no host can have: choose one like 192.0.2.2/24",
                                   settings.address));
    }
    if (const auto gateway = Address::parse(settings.gateway)) {
        const Ip ip = ip_of(*gateway);
        if (!tcpip::is_on_link(config, ip) || !tcpip::is_unicast(config, ip) || ip == config.address) {
            return failure(fmt::format("dpdk.gateway is {}, but must be another host within dpdk.address, {}",
                                       settings.gateway, settings.address));
        }
        config.gateway = ip;
    }
    if (const auto drawn = sys::fill_random(std::as_writable_bytes(std::span{config.secret})); !drawn) {
        return failure(fmt::format(
            "TCP needs random numbers: getrandom fails, and so does /dev/urandom ({}); allow either",
            log::describe(drawn.error())));
    }
    return config;
}

Opened open_port(const DpdkSettings& settings) {
    const auto device = Device::parse(settings);
    if (!device) return failure(device.error());
    auto config = stack_config(settings);
    if (!config) return failure(config.error());
    auto claim = check_and_claim(*device, settings);
    if (!claim) return failure(claim.error());
    WEFT_TRY(eal::start(*device, settings));
    auto nic = Nic::open(*device, settings, std::move(*claim));
    if (!nic) return failure(nic.error());

    config->mac = (*nic)->mac();
    config->offloads = (*nic)->offloads();
    log::info("dpdk: {} is up as {}; checksums in {}, segmentation in {}", device->name, settings.address,
              config->offloads.checksum ? "the port" : "software",
              config->offloads.segmentation != 0 ? "the port" : "software");
    return std::make_unique<DpdkTransport>(std::move(*nic), *config,
                                           std::chrono::microseconds{settings.spin_us});
}

Opened open(const Settings& settings, const sys::DescriptorPolicy& descriptor_policy) {
    // The module has its own copies of these two globals.
    log::set_level(settings.log);
    sys::descriptor_policy = descriptor_policy;
    Opened opened;
    WEFT_TRY(eal::run_apart([&] { opened = open_port(settings.dpdk); }));
    return opened;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Module weft_dpdk_module{WEFT_VERSION, open};

}  // namespace weft::transport::dpdk
