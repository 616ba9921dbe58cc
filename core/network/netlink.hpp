// Netlink messages: a header, a fixed part, and attributes, which may nest.
#pragma once

#include <linux/netlink.h>

#include <optional>
#include <string_view>
#include <vector>

#include "core/base/bytes.hpp"

namespace weft::netlink {

// What `bytes` lacks of the value is left as zeros.
template <typename T>
T read_as(ByteView bytes) {
    T value{};
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
    return value;
}

inline ByteView skip(ByteView bytes, std::size_t size) {
    return bytes.subspan(std::min<std::size_t>(bytes.size(), NLMSG_ALIGN(size)));
}

inline std::optional<ByteView> find_attribute(ByteView attributes, std::uint16_t type) {
    while (attributes.size() >= sizeof(nlattr)) {
        const auto header = read_as<nlattr>(attributes);
        if (header.nla_len < sizeof header || header.nla_len > attributes.size()) break;
        if ((header.nla_type & NLA_TYPE_MASK) == type)
            return attributes.first(header.nla_len).subspan(sizeof header);
        attributes = skip(attributes, header.nla_len);
    }
    return std::nullopt;
}

class Writer {
public:
    explicit Writer(const nlmsghdr& header) { append(header); }

    template <typename Fixed>
    Writer& append(const Fixed& fixed) {
        return append_bytes(std::as_bytes(std::span{&fixed, 1}));
    }
    template <typename Value>
    Writer& add(std::uint16_t type, const Value& value) {
        return add_bytes(type, std::as_bytes(std::span{&value, 1}));
    }
    Writer& add_text(std::uint16_t type, const std::string& text) {
        return add_bytes(type, std::as_bytes(std::span{text.c_str(), text.size() + 1}));
    }
    Writer& add_bytes(std::uint16_t type, ByteView value) {
        return append(nlattr{static_cast<std::uint16_t>(sizeof(nlattr) + value.size()), type})
            .append_bytes(value);
    }
    template <typename Fill>
    Writer& nest(std::uint16_t type, Fill fill) {
        const std::size_t start = bytes_.size();
        append(nlattr{0, type});
        fill();
        return set_length<std::uint16_t>(start);
    }
    ByteView finish() { return set_length<std::uint32_t>(0).bytes_; }

private:
    Writer& append_bytes(ByteView bytes) {
        const std::size_t start = bytes_.size();
        bytes_.resize(start + NLMSG_ALIGN(bytes.size()));
        copy_bytes(std::span{bytes_}.subspan(start), bytes);
        return *this;
    }
    template <typename Length>
    Writer& set_length(std::size_t start) {
        const auto length = static_cast<Length>(bytes_.size() - start);
        std::memcpy(&bytes_.at(start), &length, sizeof length);
        return *this;
    }

    std::vector<std::byte> bytes_;
};

}  // namespace weft::netlink
