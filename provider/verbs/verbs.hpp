// The entry points that the verbs code offers to libibverbs, to the shim and to libweftdv.
#pragma once

#include <vector>

#include "provider/abi/library.hpp"

namespace weft::provider {

void* open_context(ibv_device* device, int command_fd, void* private_data);

// Each file adds its own verbs.
using Operations = std::vector<abi::Operation>;
void add_query_verbs(Operations& operations);
void add_domain_verbs(Operations& operations);
void add_memory_verbs(Operations& operations);
void add_cq_verbs(Operations& operations);
void add_srq_verbs(Operations& operations);
void add_qp_verbs(Operations& operations);
void add_posting_verbs(Operations& operations);
void add_datagram_verbs(Operations& operations);

ssize_t write_verbs_command(const void* command, std::size_t size);
int answer_ioctl(int fd, void* command);
ssize_t read_event(int fd, void* record, std::size_t size);

int query_extensions(ibv_context* context, weftdv_device_attr* attributes);
ibv_mr* allocate_fast_region(ibv_pd* pd, std::uint32_t max_pages);

}  // namespace weft::provider
