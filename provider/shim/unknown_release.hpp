// Makes sure that a release of rdma-core which weft does not know gets the provider's message.
#pragma once

namespace weft::shim {

// Call this when libibverbs begins its search for devices. Like that search, it is not signal-safe.
void report_unknown_release();

}  // namespace weft::shim
