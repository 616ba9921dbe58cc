// The keyed hash is SipHash-2-4.
#include "transport/tcpip/secrets.hpp"

#include <sodium/crypto_shorthash_siphash24.h>

#include <bit>

namespace weft::tcpip {
namespace {

enum class Purpose : std::uint8_t { sequence, timestamp, port };

std::uint32_t keyed_hash(const Config& config, Purpose purpose, std::uint32_t first, std::uint32_t second) {
    const std::array<std::uint32_t, 4> words{static_cast<std::uint32_t>(purpose),
                                             static_cast<std::uint32_t>(config.address), first, second};
    const auto input = std::bit_cast<std::array<unsigned char, sizeof words>>(words);
    std::array<unsigned char, crypto_shorthash_siphash24_BYTES> hash{};
    crypto_shorthash_siphash24(hash.data(), input.data(), input.size(), config.secret.data());
    return static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(hash));
}

}  // namespace

Seq initial_sequence(const Config& config, std::uint16_t local_port, Endpoint remote, Instant now) {
    const auto ticks = static_cast<std::size_t>(now.time_since_epoch() / std::chrono::microseconds{4});
    const std::uint32_t ports = std::uint32_t{local_port} << 16 | remote.port;
    return Seq{keyed_hash(config, Purpose::sequence, static_cast<std::uint32_t>(remote.ip), ports)} + ticks;
}

Seq timestamp_offset(const Config& config, Ip remote) {
    return {keyed_hash(config, Purpose::timestamp, static_cast<std::uint32_t>(remote), 0)};
}

std::uint32_t port_search_start(const Config& config, std::uint32_t draw) {
    return keyed_hash(config, Purpose::port, draw, 0);
}

}  // namespace weft::tcpip
