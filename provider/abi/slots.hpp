// The slots of libibverbs' table of operations. It is in alphabetical order, so a new verb moves the rest.
#pragma once

#include <array>
#include <string_view>

#include "provider/abi/release.hpp"

namespace weft::abi {

struct Slot {
    std::string_view name;
    unsigned since = oldest_release;
};

// clang-format off
inline constexpr auto slots = std::to_array<Slot>({
    {"advise_mr"}, {"alloc_buf", 64}, {"alloc_dm"}, {"alloc_dmah", 59}, {"alloc_mw"}, {"alloc_null_mr"},
    {"alloc_parent_domain"}, {"alloc_pd"}, {"alloc_td"}, {"async_event"}, {"attach_counters_point_flow"},
    {"attach_mcast"}, {"bind_mw"}, {"close_xrcd"}, {"cq_event"}, {"create_ah"}, {"create_comp_cntr", 65},
    {"create_counters"}, {"create_cq"}, {"create_cq_ex"}, {"create_flow"}, {"create_flow_action_esp"},
    {"create_qp"}, {"create_qp_ex"}, {"create_rwq_ind_table"}, {"create_srq"}, {"create_srq_ex"},
    {"create_wq"}, {"dealloc_dmah", 59}, {"dealloc_mw"}, {"dealloc_pd"}, {"dealloc_td"}, {"dereg_mr"},
    {"destroy_ah"}, {"destroy_comp_cntr", 65}, {"destroy_counters"}, {"destroy_cq"}, {"destroy_flow"},
    {"destroy_flow_action"}, {"destroy_qp"}, {"destroy_rwq_ind_table"}, {"destroy_srq"}, {"destroy_wq"},
    {"detach_mcast"}, {"dm_export_dmabuf_fd", 62}, {"free_buf", 64}, {"free_context"}, {"free_dm"},
    {"get_srq_num"}, {"import_dm"}, {"import_mr"}, {"import_pd"}, {"inc_comp_cntr", 65},
    {"inc_err_comp_cntr", 65}, {"modify_cq"}, {"modify_flow_action_esp"}, {"modify_qp"},
    {"modify_qp_rate_limit"}, {"modify_srq"}, {"modify_wq"}, {"open_qp"}, {"open_xrcd"}, {"poll_cq"},
    {"post_recv"}, {"post_send"}, {"post_srq_ops"}, {"post_srq_recv"}, {"qp_attach_comp_cntr", 65},
    {"query_comp_cntr_caps", 65}, {"query_device_ex"}, {"query_ece"}, {"query_port"},
    {"query_port_speed", 62}, {"query_qp"}, {"query_qp_data_in_order"}, {"query_rt_values"}, {"query_srq"},
    {"read_comp_cntr", 65}, {"read_counters"}, {"read_err_comp_cntr", 65}, {"reg_dm_mr"}, {"reg_dmabuf_mr"},
    {"reg_mr"}, {"reg_mr_ex", 59}, {"req_notify_cq"}, {"rereg_mr"}, {"resize_cq"}, {"set_comp_cntr", 65},
    {"set_ece"}, {"set_err_comp_cntr", 65}, {"unimport_dm"}, {"unimport_mr"}, {"unimport_pd"},
});
// clang-format on

}  // namespace weft::abi
