// Makes sure that a release of rdma-core which weft does not know gets the provider's message.
#pragma once

namespace weft::shim {

// For when libibverbs begins to look for devices. Not safe in a signal handler, as that search is not.
void report_unknown_release();

}  // namespace weft::shim
