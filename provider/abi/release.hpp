// The rdma-core releases that weft knows, and what differs between them.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <optional>
#include <string_view>

namespace weft::abi {

inline constexpr unsigned oldest_release = 36;
inline constexpr unsigned newest_release = 65;

struct Layout {
    unsigned since;              // This is the first release with this layout.
    unsigned private_abi;        // The N of libweft-rdmavN.so and of IBVERBS_PRIVATE_N.
    std::size_t context_offset;  // The ibv_context that ends a verbs_context lies at this offset.
    std::size_t builder_slots;   // This many function pointers end an ibv_qp_ex.
};

inline constexpr std::array layouts{
    Layout{36, 34, 320, 20}, Layout{44, 34, 320, 21}, Layout{45, 34, 320, 22}, Layout{57, 57, 320, 22},
    Layout{59, 59, 344, 22}, Layout{62, 59, 352, 22}, Layout{64, 64, 368, 22}, Layout{65, 65, 368, 22},
};

constexpr std::optional<Layout> layout_of(unsigned release) {
    std::optional<Layout> found;
    for (const Layout& layout : layouts) {
        if (layout.since <= release && release <= newest_release) found = layout;
    }
    return found;
}

// The library's real name carries the release: libibverbs.so.1.14.44.0 is 44.
inline std::optional<unsigned> release_from_path(std::string_view path) {
    constexpr std::string_view stem = "libibverbs.so.1.";
    const std::size_t start = path.rfind(stem);
    if (start == std::string_view::npos) return std::nullopt;
    const std::size_t dot = path.find('.', start + stem.size());
    if (dot == std::string_view::npos) return std::nullopt;
    unsigned release = 0;
    if (std::from_chars(path.begin() + dot + 1, path.end(), release).ec != std::errc{}) return std::nullopt;
    return release;
}

}  // namespace weft::abi
