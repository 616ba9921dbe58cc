#include "transport/open.hpp"

#include "transport/sockets/socket_transport.hpp"

namespace weft::transport {

Result<std::unique_ptr<Transport>> open(const Settings& settings) { return sockets::open(settings.poller); }

}  // namespace weft::transport
