#include "tools/cli/probe/arguments.hpp"

#include <fnmatch.h>
#include <netdb.h>

#include <algorithm>
#include <set>

#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"

namespace weft::probe {
namespace {

Result<Address, std::string> resolve_host(const std::string& host) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
        return failure(fmt::format("cannot find the host '{}': {}", host, gai_strerror(error)));
    }
    // rping listens on IPv4 unless it is told otherwise.
    const addrinfo* chosen = found;
    for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
        if (each->ai_family == AF_INET && chosen->ai_family != AF_INET) chosen = each;
    }
    sockaddr_in6 storage{};
    std::memcpy(&storage, chosen->ai_addr, std::min<std::size_t>(chosen->ai_addrlen, sizeof storage));
    freeaddrinfo(found);
    return Address::from_sockaddr(storage).unmapped();
}

bool matches(const std::string& pattern, const Case& which) {
    return fnmatch(pattern.c_str(), std::string{which.name}.c_str(), 0) == 0 ||
           which.name.starts_with(pattern + ".");
}

}  // namespace

Result<Address, std::string> resolve_endpoint(std::string_view text, bool listening) {
    std::string_view host = text;
    std::optional<std::uint64_t> port = rping_port;
    const std::size_t colon = text.rfind(':');
    if (colon != text.npos && (text.find(':') == colon || text.substr(0, colon).ends_with(']'))) {
        host = text.substr(0, colon);
        port = parse_number(text.substr(colon + 1));
    }
    if (!port || *port == 0 || *port > 65'535) {
        return failure(fmt::format("the port in '{}' is not a number from 1 to 65535", text));
    }
    // getaddrinfo would read 7174 as the address 0.0.28.6.
    if (const auto number = parse_number(text); number > 0 && number <= 65'535) {
        return failure(
            fmt::format("'{}' is a port with no host; write {}:{}", text, listening ? "" : "HOST", *number));
    }
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    if (host.empty() && !listening) return failure("name the peer as HOST[:PORT], or use --listen");
    return resolve_host(host.empty() ? "0.0.0.0" : std::string{host}).map([&](const Address& address) {
        return address.with_port(static_cast<std::uint16_t>(*port));
    });
}

Result<std::vector<const Case*>, std::string> cases_matching(std::span<const std::string> patterns) {
    std::vector<std::string> names;
    for (const Case& which : all_cases()) names.emplace_back(which.name);
    std::set<const Case*> chosen;  // In the order of `all_cases`.
    const std::string all_patterns = patterns.empty() ? "*" : join(patterns, ",");
    for (const std::string_view pattern : split(all_patterns, ",")) {
        bool any = false;
        for (const Case& which : all_cases()) {
            if (!matches(std::string{pattern}, which)) continue;
            chosen.insert(&which);
            any = true;
        }
        if (!any) {
            return failure(fmt::format("no case matches '{}' (--list shows them){}", pattern,
                                       did_you_mean(pattern, names)));
        }
    }
    if (chosen.empty()) return failure("a pattern needs the name of a case; --list shows them");
    return std::vector<const Case*>{chosen.begin(), chosen.end()};
}

}  // namespace weft::probe
