// Ends the connections when the process ends, where no kernel will do so in its name.
#pragma once

namespace weft::provider {

// At exit and, with `dpdk.catch_signals`, before a signal that the application does not handle.
void arrange_farewell();

}  // namespace weft::provider
