#include "core/network/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include "core/settings/quantity.hpp"

namespace weft {

Address Address::from_sockaddr(const sockaddr_in6& storage) {
    Address address;
    if (storage.sin6_family == AF_INET) {
        sockaddr_in ipv4{};
        std::memcpy(&ipv4, &storage, sizeof ipv4);
        address = {.family = Family::ipv4, .port = ntohs(ipv4.sin_port)};
        std::memcpy(address.ip.data(), &ipv4.sin_addr, sizeof ipv4.sin_addr);
    } else if (storage.sin6_family == AF_INET6) {
        address = {.family = Family::ipv6, .port = ntohs(storage.sin6_port), .scope = storage.sin6_scope_id};
        std::memcpy(address.ip.data(), &storage.sin6_addr, sizeof storage.sin6_addr);
    }
    return address;
}

std::optional<Address> Address::parse(std::string_view text, std::uint16_t port) {
    for (const Family family : {Family::ipv4, Family::ipv6}) {
        Address address{.family = family, .port = port};
        if (inet_pton(address.domain(), std::string{text}.c_str(), address.ip.data()) == 1) return address;
    }
    return std::nullopt;
}

sockaddr_in6 Address::to_sockaddr() const {
    sockaddr_in6 storage{};
    if (family == Family::ipv4) {
        sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
        std::memcpy(&ipv4.sin_addr, ip.data(), sizeof ipv4.sin_addr);
        std::memcpy(&storage, &ipv4, sizeof ipv4);
    } else if (family == Family::ipv6) {
        storage = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = scope};
        std::memcpy(&storage.sin6_addr, ip.data(), sizeof storage.sin6_addr);
    }
    return storage;
}

socklen_t Address::sockaddr_size() const {
    return family == Family::ipv4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

bool Address::is_loopback() const {
    if (family == Family::ipv4) return ip[0] == std::byte{127};
    if (const Address plain = unmapped(); plain.family == Family::ipv4) return plain.is_loopback();
    return load_be<std::uint64_t>(ip, 0) == 0 && load_be<std::uint64_t>(ip, 8) == 1;
}

Address Address::unmapped() const {
    const bool mapped = load_be<std::uint64_t>(ip, 0) == 0 && load_be<std::uint32_t>(ip, 8) == 0xffff;
    if (family != Family::ipv6 || !mapped) return *this;
    return {.family = Family::ipv4, .ip = {ip[12], ip[13], ip[14], ip[15]}, .port = port};
}

Address Address::mapped() const {
    if (family != Family::ipv4) return *this;
    Address result{.family = Family::ipv6, .port = port};
    store_be<std::uint16_t>(result.ip, 10, 0xffff);
    copy_bytes(std::span{result.ip}.last(4), std::span{ip}.first(4));
    return result;
}

std::string Address::host() const {
    if (family == Family::none) return "no address";
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(domain(), ip.data(), text.data(), text.size());
    return text.data();
}

std::string Address::to_string() const {
    if (family == Family::none) return host();
    return family == Family::ipv4 ? fmt::format("{}:{}", host(), port) : fmt::format("[{}]:{}", host(), port);
}

std::optional<Subnet> Subnet::parse(std::string_view text) {
    const std::size_t slash = text.find('/');
    if (slash == std::string_view::npos) return std::nullopt;
    const auto address = Address::parse(text.substr(0, slash));
    const std::uint64_t length = parse_number(text.substr(slash + 1)).value_or(0);
    if (!address || address->family != Address::Family::ipv4 || length < 1 || length > 32)
        return std::nullopt;
    return Subnet{*address, static_cast<unsigned>(length)};
}

}  // namespace weft
