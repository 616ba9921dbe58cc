// Random numbers from the kernel, so that a peer that has seen some cannot work out others.
#pragma once

#include <cstdint>

#include "core/base/bytes.hpp"
#include "core/base/result.hpp"

namespace weft::sys {

// Fills at most 256 bytes, which the kernel gives whole. Reads /dev/urandom if a sandbox forbids getrandom.
Result<> fill_random(MutableBytes bytes);

// Where fill_random fails, this warns and gives the time.
std::uint64_t random();

}  // namespace weft::sys
