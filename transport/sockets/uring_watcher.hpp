// The io_uring watcher: arming sockets, sleeping and learning which are ready take one system call in all.
#pragma once

#include "transport/sockets/watcher.hpp"

namespace weft::transport::sockets {

Result<std::unique_ptr<Watcher>> open_uring_watcher();

}  // namespace weft::transport::sockets
