// The checks that `weft doctor` runs in a child under weft. They use the host's own libibverbs and librdmacm,
// loaded at run time so that the `weft` command starts, and can say so, where they are missing.
#pragma once

#include <string>

#include "core/base/result.hpp"
#include "core/network/address.hpp"

namespace weft::command {

inline constexpr const char* verbs_library = "libibverbs.so.1";
inline constexpr const char* cm_library = "librdmacm.so.1";

// The file that the dynamic loader finds for a library's name, with links resolved.
Result<std::string, std::string> library_file(const char* name);

// These leave what they create to the exit of the process.
Result<void, std::string> open_device();
// Binds an address, which opens the transport.
Result<void, std::string> bind_address(const Address& own);
// Connects two queue pairs at this host's address, and passes data through a Write, a Read and a Send.
Result<void, std::string> transfer_over_loopback(const Address& own);

}  // namespace weft::command
