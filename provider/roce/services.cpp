#include "provider/roce/services.hpp"

#include "core/base/random.hpp"
#include "roce/cm_message.hpp"

namespace weft::provider::rocev2 {
namespace {

using Names = transport::RocePort::Names;

// Dynamic ports come from Linux's default range.
constexpr std::uint32_t first_dynamic_port = 32'768;
constexpr std::uint32_t dynamic_ports = 28'232;
constexpr std::uint32_t block_size = 64;
constexpr std::uint32_t dynamic_blocks = dynamic_ports / block_size;

constexpr Duration time_to_listen_again = std::chrono::seconds{1};

// Port spaces have 9 bits. Above them, a claim says what the process is to the service.
constexpr int service_bits = 25;
enum class Role : std::uint8_t { owner, listener, former_listener, block_owner };

// Below them, each IP version has a name for each hash of an address. A wildcard claims them all.
constexpr int address_bits = 17;
constexpr std::uint32_t names_per_version = 1U << address_bits;

Names name_of(Role role, std::uint64_t service) {
    return {(static_cast<std::uint64_t>(role) << service_bits | service) << (address_bits + 1)};
}

Names names_of(Role role, std::uint64_t service, const BoundAddress& bound) {
    const Address& address = bound.address;
    const bool is_ipv6 = address.family == Address::Family::ipv6;
    const std::uint64_t first = name_of(role, service).first;
    if (address.is_wildcard() && is_ipv6 && !bound.ipv6_only) return {first, 2 * names_per_version};
    const std::uint64_t of_version = first + (is_ipv6 ? names_per_version : 0);
    if (address.is_wildcard()) return {of_version, names_per_version};
    // A prime modulus gives the addresses of one subnet different names.
    std::uint32_t hash = 0;
    for (const std::byte part : address.ip)
        hash = (hash << 8 | std::to_integer<std::uint32_t>(part)) % (names_per_version - 1);
    return {of_version + hash};
}

}  // namespace

Result<std::uint16_t> Services::bind(std::uint16_t space, const Binding& binding) {
    if (binding.bound.address.port != 0) {
        if (try_to_bind(roce::cm::service_id(space, binding.bound.address.port), binding))
            return binding.bound.address.port;
        return failure(std::errc::address_in_use);
    }
    const auto random = static_cast<std::uint32_t>(sys::random());
    for (const auto& [block, bound] : blocks_) {
        if (block >> 16 != space || bound == block_size) continue;
        if (const auto port = bind_within(block, binding, random)) return *port;
    }
    for (std::uint32_t i = 0; i < dynamic_blocks; ++i) {
        const std::uint32_t first =
            first_dynamic_port + (random / block_size + i) % dynamic_blocks * block_size;
        const std::uint64_t block = roce::cm::service_id(space, static_cast<std::uint16_t>(first));
        if (blocks_.contains(block) || !port_->claim(name_of(Role::block_owner, block))) continue;
        if (const auto port = bind_within(block, binding, random)) return *port;
        port_->unclaim(name_of(Role::block_owner, block));
    }
    return failure(std::errc::address_not_available);
}

// The port must be free now, but it gets a claim of its own only if its id comes to listen.
std::optional<std::uint16_t> Services::bind_within(std::uint64_t block, Binding binding,
                                                   std::uint32_t random) {
    binding.is_dynamic = true;
    for (std::uint32_t i = 0; i < block_size; ++i) {
        const std::uint64_t service = block + (random + i) % block_size;
        if (services_.contains(service) || !try_to_bind(service, binding)) continue;
        port_->unclaim(names_of(Role::owner, service, binding.bound));
        ++blocks_[block];
        return static_cast<std::uint16_t>(service);
    }
    return std::nullopt;
}

// The ids of this process have already been checked against each other.
bool Services::try_to_bind(std::uint64_t service, const Binding& binding) {
    Names names = names_of(Role::owner, service, binding.bound);
    names.is_shared = binding.is_reusable && !binding.is_dynamic;
    if (!port_->claim(names)) return false;
    services_[service].bindings.push_back(binding);
    return true;
}

Result<> Services::listen(std::uint64_t service, const RoceConnector& holder) {
    Service& entry = services_.at(service);
    Binding& binding = *std::ranges::find(entry.bindings, &holder, &Binding::holder);
    if (!port_->claim(names_of(Role::owner, service, binding.bound)))
        return failure(std::errc::address_in_use);
    binding.listens = true;
    entry.missed_since = never;
    port_->claim(names_of(Role::listener, service, binding.bound));
    return {};
}

void Services::unbind(std::uint64_t service, const RoceConnector& holder) {
    const auto entry = services_.find(service);
    const auto binding = std::ranges::find(entry->second.bindings, &holder, &Binding::holder);
    if (const std::uint64_t block = service - service % block_size;
        binding->is_dynamic && --blocks_.at(block) == 0) {
        blocks_.erase(block);
        port_->unclaim(name_of(Role::block_owner, block));
    }
    const Binding gone = *binding;
    entry->second.bindings.erase(binding);
    if (gone.listens) port_->unclaim(names_of(Role::listener, service, gone.bound));
    if (entry->second.bindings.empty()) {
        port_->unclaim(names_of(Role::owner, service, {{.family = Address::Family::ipv6}}));
    } else if (std::ranges::none_of(entry->second.bindings,
                                    [&](const Binding& other) { return other.bound.overlaps(gone.bound); })) {
        port_->unclaim(names_of(Role::owner, service, gone.bound));
    }
    drop_if_unused(entry);
}

void Services::add_connection(std::uint64_t service) {
    if (services_.at(service).connections++ == 0) port_->claim(name_of(Role::former_listener, service));
}

void Services::remove_connection(std::uint64_t service) {
    const auto entry = services_.find(service);
    if (--entry->second.connections == 0) port_->unclaim(name_of(Role::former_listener, service));
    drop_if_unused(entry);
}

bool Services::may_listen_again(std::uint64_t service, Instant now) {
    const auto entry = services_.find(service);
    if (entry == services_.end() || entry->second.connections == 0 || entry->second.listens()) return false;
    entry->second.missed_since = std::min(entry->second.missed_since, now);
    return now < entry->second.missed_since + time_to_listen_again;
}

void Services::drop_if_unused(Table::iterator entry) {
    if (entry->second.connections == 0 && entry->second.bindings.empty()) services_.erase(entry);
}

RoceConnector* Services::listener_for(std::uint64_t service, const Address& local) const {
    const auto entry = services_.find(service);
    if (entry == services_.end()) return nullptr;
    for (const Binding& binding : entry->second.bindings) {
        if (binding.listens && binding.bound.covers(local)) return binding.holder;
    }
    return nullptr;
}

bool Services::pass_on(std::uint64_t service, const Arrival& arrival, ByteView bytes) {
    const auto entry = services_.find(service);
    const bool known = entry != services_.end();
    const Address& local = arrival.path.destination;
    if (service >> service_bits != 0 || listener_for(service, local) != nullptr) return false;
    if (port_->pass_on(names_of(Role::listener, service, {local}).first, arrival, bytes)) return true;
    if (known && entry->second.connections != 0) return false;
    return port_->pass_on(name_of(Role::former_listener, service).first, arrival, bytes);
}

}  // namespace weft::provider::rocev2
