// /dev/infiniband/rdma_cm: the commands of <rdma/rdma_user_cm.h>, served to stock librdmacm.
#pragma once

#include <sys/types.h>

namespace weft::provider::cm {

// These return what open and write would, and set errno.
int open_channel(int flags);
void on_channel_watched(int fd);
ssize_t write_command(int fd, const void* command, size_t size);

}  // namespace weft::provider::cm
