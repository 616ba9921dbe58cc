// The verbs that query the device and its port. Every limit reported here is the one that is enforced.
#include <infiniband/weftdv.h>

#include <climits>

#include "core/network/vendor.hpp"
#include "provider/verbs/objects.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

constexpr std::uint64_t clock_khz = 1'000'000;  // Timestamps count nanoseconds.

int as_int(std::uint64_t limit) { return static_cast<int>(std::min<std::uint64_t>(limit, INT_MAX)); }

ibv_device_attr basic_attributes(const Settings& settings, const Adapter& adapter) {
    ibv_device_attr attributes{};
    std::string_view{WEFT_VERSION}.copy(attributes.fw_ver, sizeof attributes.fw_ver - 1);
    attributes.node_guid = attributes.sys_image_guid = adapter.guid;
    attributes.vendor_id = vendor_id;
    attributes.vendor_part_id = 1;
    attributes.phys_port_cnt = 1;
    attributes.max_pkeys = 1;

    attributes.max_pd = as_int(settings.max_pd);
    attributes.max_mr = as_int(settings.max_mr);
    attributes.max_mw = as_int(settings.max_mw);
    attributes.max_mr_size = settings.max_mr_size;
    attributes.page_size_cap = settings.page_sizes;
    attributes.max_cq = as_int(settings.max_cq);
    attributes.max_cqe = as_int(settings.max_cqe);

    attributes.max_qp = as_int(settings.max_qp);
    attributes.max_qp_wr = as_int(settings.max_qp_wr);
    // There is one field for both queues, so the kernel reports the lower limit.
    attributes.max_sge = as_int(std::min(settings.max_send_sge, settings.max_recv_sge));
    attributes.max_sge_rd = as_int(std::min(settings.max_send_sge, settings.max_read_sge));
    attributes.max_qp_rd_atom = as_int(settings.max_ird);
    attributes.max_qp_init_rd_atom = as_int(settings.max_ord);
    attributes.max_res_rd_atom = as_int(std::uint64_t{settings.max_ird} * settings.max_qp);
    // Atomics use the processor's own instructions, so GLOB would be true as well. But devices report HCA,
    // and programs compare with that for equality.
    attributes.atomic_cap = settings.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;

    attributes.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
                                  IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_MEM_MGT_EXTENSIONS;
    if (settings.max_mw != 0)
        attributes.device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    if (settings.max_srq != 0) {
        attributes.max_srq = as_int(settings.max_srq);
        attributes.max_srq_wr = as_int(settings.max_srq_wr);
        attributes.max_srq_sge = as_int(settings.max_recv_sge);
        if (settings.srq_resize == SrqResize::supported) attributes.device_cap_flags |= IBV_DEVICE_SRQ_RESIZE;
    }
    return attributes;
}

ibv_odp_caps on_demand_capabilities(const Settings& settings) {
    ibv_odp_caps capabilities{};
    if (!settings.on_demand_paging) return capabilities;
    capabilities.general_caps = IBV_ODP_SUPPORT;
    capabilities.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
                                                  IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                                                  (settings.atomics ? IBV_ODP_SUPPORT_ATOMIC : 0) |
                                                  (settings.max_srq != 0 ? IBV_ODP_SUPPORT_SRQ_RECV : 0);
    return capabilities;
}

// `size` is that of the caller's structure, which may be older or newer than ours.
int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* out,
                 std::size_t size) {
    const Settings& settings = Device::get().settings();
    ibv_device_attr_ex attributes{};
    attributes.orig_attr = basic_attributes(settings, Context::of(context).adapter());
    attributes.odp_caps = on_demand_capabilities(settings);
    attributes.completion_timestamp_mask = UINT64_MAX;
    attributes.hca_core_clock = clock_khz;
    if (settings.cq_moderation) attributes.cq_mod_caps = {UINT16_MAX, UINT16_MAX};
    attributes.phys_port_cnt_ex = 1;
    Context::of(context).protocol().describe(attributes);
    attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
    std::memset(out, 0, size);
    std::memcpy(out, &attributes, std::min(size, sizeof attributes));
    return 0;
}

int query_basic_attributes(ibv_context* context, ibv_device_attr* out) {
    return query_device(context, nullptr, reinterpret_cast<ibv_device_attr_ex*>(out), sizeof *out);
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* out) {
    return verb([&](Device& device) -> Result<> {
        const Adapter& adapter = Context::of(context).adapter();
        if (port != port_number)
            return refuse_quietly(std::errc::invalid_argument, "there is no port {}: {} has only port 1",
                                  port, adapter.spec.name);
        device.adapters().catch_up();
        ibv_port_attr attributes = Context::of(context).protocol().port_attributes(adapter);
        attributes.state = static_cast<ibv_port_state>(adapter.port.state());
        attributes.phys_state = adapter.port.physical_state();
        attributes.gid_tbl_len = static_cast<int>(adapter.port.gid_table_length());
        attributes.port_cap_flags = adapter.port.capabilities();
        attributes.lid = adapter.port.lid();
        attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
        attributes.max_msg_sz = max_message_size;
        attributes.pkey_tbl_len = 1;
        attributes.max_vl_num = 1;
        // 4 lanes of 25 Gb/s are nominal. Programs rank devices by rate, and refuse one that has none.
        attributes.active_width = 2;
        attributes.active_speed = 32;
        // The rest has been cleared, and a release that is older than our header has no room for it.
        std::memcpy(out, &attributes, offsetof(ibv_port_attr, port_cap_flags2));
        return {};
    });
}

int query_clock(ibv_context* /*context*/, ibv_values_ex* values) {
    if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return errno = EINVAL;
    // As on a card, the whole count of ticks stands in the nanoseconds.
    values->raw_clock = {0, std::chrono::nanoseconds{Clock::now().time_since_epoch()}.count()};
    return 0;
}

}  // namespace

void add_query_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"query_device", query_basic_attributes},
                                         {"query_device_ex", query_device},
                                         {"query_port", query_port},
                                         {"query_rt_values", query_clock}});
}

int query_extensions(ibv_context* /*context*/, weftdv_device_attr* attributes) {
    return verb([&](Device& device) -> Result<> {
        const Settings& settings = device.settings();
        *attributes = {.page_sizes = settings.page_sizes,
                       .max_registered_bytes = settings.max_registered_bytes,
                       .registered_bytes = device.memory().registered_bytes(),
                       .max_fast_reg_pages = settings.max_fast_reg_pages};
        return {};
    });
}

}  // namespace weft::provider
