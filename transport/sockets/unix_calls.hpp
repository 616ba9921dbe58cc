// How weft's processes on one host find each other and share files: Unix sockets with abstract names.
//
// Anyone can bind such a name or connect to one, so both ends check who the other is. Every socket is
// non-blocking, and keeps the boundaries of messages.
#pragma once

#include <string>

#include "core/base/system.hpp"

namespace weft::transport::sockets {

Result<sys::Descriptor> open_unix_socket();
Result<> bind_name(int fd, std::string_view name);
Result<sys::Descriptor> listen_at(std::string_view name);
// These two give EACCES for another user.
Result<> connect_to_our_user(int fd, std::string_view name);
Result<sys::Descriptor> accept_our_user(int listener, std::string* peers_name = nullptr);

Result<> send_descriptor(int fd, int descriptor);
Result<sys::Descriptor> receive_descriptor(int fd);
// Gives EFBIG beyond `ulimit -f`, where ftruncate would end the process with SIGXFSZ.
Result<> grow_file(int file, std::size_t size);

}  // namespace weft::transport::sockets
