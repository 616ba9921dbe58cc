#include "provider/roce/roce.hpp"

#include "core/settings/refusal.hpp"
#include "provider/roce/connector.hpp"
#include "provider/roce/qp.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr std::uint32_t on_demand_atomic_write = 1U << 7;  // IBV_ODP_SUPPORT_ATOMIC_WRITE, in later headers.

class Roce final : public Protocol {
public:
    explicit Roce(Device& device) : device_(device) {}

    void describe(ibv_device_attr_ex& device) const override {
        ibv_device_attr& basic = device.orig_attr;
        basic.device_cap_flags |=
            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR;
        basic.max_ah = static_cast<int>(max_address_handles);
        basic.local_ca_ack_delay = 15;
        auto& on_demand = device.odp_caps.per_transport_caps;
        if ((on_demand.rc_odp_caps & IBV_ODP_SUPPORT_ATOMIC) != 0)
            on_demand.rc_odp_caps |= on_demand_atomic_write;
        on_demand.ud_odp_caps =
            on_demand.rc_odp_caps & (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV);
        on_demand.uc_odp_caps = on_demand.rc_odp_caps & (on_demand.ud_odp_caps | IBV_ODP_SUPPORT_WRITE);
        if (!device_.traits().has_multicast) return;
        basic.max_mcast_grp = Groups::max_groups;
        basic.max_mcast_qp_attach = Groups::max_members;
        basic.max_total_mcast_qp_attach = Groups::max_groups * Groups::max_members;
    }

    [[nodiscard]] ibv_port_attr port_attributes(const Adapter& adapter) const override {
        const auto counted = [&](roce::Counter counter) {
            return stack_ == nullptr ? 0 : static_cast<std::uint32_t>(stack_->counters()[counter]);
        };
        return {.max_mtu = IBV_MTU_4096,
                .active_mtu = port_mtu(adapter),
                .bad_pkey_cntr = counted(roce::Counter::bad_pkey),
                .qkey_viol_cntr = counted(roce::Counter::bad_qkey),
                .flags = static_cast<std::uint8_t>(
                    adapter.spec.protocol == ProtocolKind::roce ? IBV_QPF_GRH_REQUIRED : 0)};
    }

    [[nodiscard]] std::uint64_t send_operations(ibv_qp_type type) const override {
        return send_operations_of(type, device_.settings());
    }

    Result<> check_qp_type(ibv_qp_type type) override {
        if (type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD) return {};
        return refuse(std::errc::not_supported, "weft has RC, UC and UD QPs, and none of type {}", int{type});
    }

    Result<std::uint8_t> qp_number_prefix(ibv_qp_type /*type*/) override {
        return stack().map([](Stack* stack) { return stack->port().slot(); });
    }

    std::unique_ptr<QpDriver> make_driver(Adapter& adapter, QueuePair& qp, const WorkerRef& /*worker*/,
                                          ibv_qp_type type, ibv_qp_attr& attributes) override {
        return std::make_unique<RoceQp>(*stack_, adapter, qp, type, attributes);
    }

    Result<Path> path_of(const Adapter& adapter, const ibv_ah_attr& vector) override {
        return stack().and_then([&](Stack* stack) { return stack->path_of(adapter, vector); });
    }

    Result<std::unique_ptr<Connector>> make_connector(rdma_ucm_port_space space, ibv_qp_type type) override {
        if (space == RDMA_PS_TCP) type = IBV_QPT_RC;
        if (space == RDMA_PS_UDP) type = IBV_QPT_UD;
        if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB) {
            return refuse(std::errc::not_supported,
                          "port space {:#x} is not supported: use RDMA_PS_TCP or RDMA_PS_UDP", int{space});
        }
        WEFT_TRY(check_qp_type(type));
        return std::make_unique<RoceConnector>([this] { return stack(); }, space, type);
    }

    void count(NamedCounts& counts) const override {
        for (std::size_t i = 0; i < roce::counter_names.size(); ++i) {
            const auto counter = static_cast<roce::Counter>(i);
            counts.push_back(
                {roce::counter_names.at(i), stack_ == nullptr ? 0 : stack_->counters()[counter]});
        }
    }

    void set_paused(bool paused) override {
        if (stack_ != nullptr) stack_->set_paused(paused);
    }

    void drain() override {
        if (stack_ != nullptr) stack_->drain();
    }

    void finish() override {
        if (stack_ != nullptr) stack_->finish();
    }

    // The child's copies of the parent's objects keep the parent's stack. New objects get a new slot.
    void after_fork_in_child() override {
        if (stack_ != nullptr) std::exchange(stack_, nullptr)->abandon();
    }

private:
    Result<Stack*> stack() {
        if (stack_ != nullptr) return stack_;
        auto opened = std::make_unique<Stack>(device_.settings(), device_.worker(), device_.adapters());
        WEFT_TRY(opened->open());
        return stack_ = stacks_.emplace_back(std::move(opened)).get();
    }

    Device& device_;
    std::vector<std::unique_ptr<Stack>> stacks_;
    Stack* stack_ = nullptr;
};

}  // namespace

std::unique_ptr<Protocol> make_protocol(Device& device) { return std::make_unique<Roce>(device); }

}  // namespace weft::provider::rocev2
