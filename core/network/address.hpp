// An IPv4 or IPv6 address with a port.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/bytes.hpp"

namespace weft {

struct Address {
    enum class Family : std::uint8_t { none, ipv4, ipv6 };

    Family family = Family::none;
    std::array<std::byte, 16> ip{};  // The bytes are in network order. IPv4 takes the first four.
    std::uint16_t port = 0;
    std::uint32_t scope = 0;  // The interface of a link-local IPv6 address.

    // Reads a sockaddr_in or sockaddr_in6; any other family gives `Family::none`.
    static Address from_sockaddr(const sockaddr_in6& storage);
    // Reads the 4 or 16 bytes of an address in an IP header.
    static Address from_bytes(ByteView bytes) {
        Address address{.family = bytes.size() == 4 ? Family::ipv4 : Family::ipv6};
        copy_bytes(address.ip, bytes);
        return address;
    }
    // Reads a numeric address with no port.
    static std::optional<Address> parse(std::string_view text, std::uint16_t port = 0);

    // For IPv4, the result holds a sockaddr_in.
    [[nodiscard]] sockaddr_in6 to_sockaddr() const;
    [[nodiscard]] socklen_t sockaddr_size() const;
    [[nodiscard]] int domain() const { return family == Family::ipv4 ? AF_INET : AF_INET6; }

    [[nodiscard]] bool is_wildcard() const { return ip == decltype(ip){}; }
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool is_multicast() const {
        return family == Family::ipv4 ? ip[0] >> 4 == std::byte{0xe} : ip[0] == std::byte{0xff};
    }
    [[nodiscard]] bool same_host(const Address& other) const {
        return family == other.family && std::memcmp(ip.data(), other.ip.data(), ip.size()) == 0;
    }
    [[nodiscard]] Address with_port(std::uint16_t other) const { return {family, ip, other, scope}; }
    // Turns ::ffff:a.b.c.d into a.b.c.d, and leaves any other address as it is.
    [[nodiscard]] Address unmapped() const;
    // Turns a.b.c.d into ::ffff:a.b.c.d. The bytes of the result are also the address's RoCEv2 GID.
    [[nodiscard]] Address mapped() const;
    // Returns, for example, "192.0.2.1" or "2001:db8::1".
    [[nodiscard]] std::string host() const;
    // Returns, for example, "192.0.2.1:7174" or "[2001:db8::1]:7174".
    [[nodiscard]] std::string to_string() const;

    bool operator==(const Address& other) const {
        return same_host(other) && port == other.port && scope == other.scope;
    }
};

// The address that an rdma_cm id is bound to. It is never a mapped one.
struct BoundAddress {
    Address address;
    bool ipv6_only = false;

    [[nodiscard]] bool covers(const Address& local) const {
        if (!address.is_wildcard()) return address.same_host(local);
        return address.family == local.family || (address.family == Address::Family::ipv6 && !ipv6_only);
    }
    [[nodiscard]] bool overlaps(const BoundAddress& other) const {
        return covers(other.address) || other.covers(address);
    }
};

// An IPv4 address alone, as a number in host order.
enum class Ip : std::uint32_t {};

inline Ip ip_of(const Address& address) { return Ip{load_be<std::uint32_t>(address.ip, 0)}; }

// An IPv4 address and the length of its network's prefix: "192.0.2.2/24".
struct Subnet {
    Address address;
    unsigned prefix_length = 0;

    static std::optional<Subnet> parse(std::string_view text);
};

}  // namespace weft
