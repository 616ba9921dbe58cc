#include "provider/iwarp/iwarp.hpp"

#include "core/settings/refusal.hpp"
#include "provider/iwarp/connector.hpp"
#include "provider/iwarp/qp.hpp"

namespace weft::provider::iwarp {
namespace {

class Iwarp final : public Protocol {
public:
    Iwarp(const Settings& settings, Worker& worker) : stack_{settings, worker} {}

    // iWARP has no path MTU, but programs size their buffers by one.
    [[nodiscard]] ibv_port_attr port_attributes(const Adapter& /*adapter*/) const override {
        return {.max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096};
    }

    [[nodiscard]] std::uint64_t send_operations(ibv_qp_type /*type*/) const override {
        return common_send_operations(stack_.settings);
    }

    Result<> check_qp_type(ibv_qp_type type) override {
        if (type == IBV_QPT_RC) return {};
        const char* name = type == IBV_QPT_UD ? "UD" : type == IBV_QPT_UC ? "UC" : "this type of";
        return refuse(std::errc::not_supported,
                      "iWARP runs over TCP connections, so it has RC QPs and no {} QPs: use RC with rdma_cm, "
                      "or run with `--protocol roce`",
                      name);
    }

    std::unique_ptr<QpDriver> make_driver(Adapter& /*adapter*/, QueuePair& qp, const WorkerRef& worker,
                                          ibv_qp_type /*type*/, ibv_qp_attr& attributes) override {
        return std::make_unique<IwarpQp>(stack_, qp, worker, attributes);
    }

    Result<std::unique_ptr<Connector>> make_connector(rdma_ucm_port_space space,
                                                      ibv_qp_type /*type*/) override {
        if (space == RDMA_PS_TCP) return std::make_unique<IwarpConnector>(stack_);
        // librdmacm tries this port space at start-up, and does without it.
        if (space == RDMA_PS_IB) return failure(std::errc::not_supported);
        return refuse(std::errc::not_supported,
                      "iWARP has no UD QPs, so its only port space is RDMA_PS_TCP: for others, run with "
                      "`--protocol roce`");
    }

    void set_paused(bool paused) override {
        stack_.is_paused = paused;
        if (paused) return;
        for (const auto& [number, qp] : stack_.qps) qp->resume();
    }

    void after_fork_in_child() override {
        stack_.is_paused = false;
        for (const auto& [number, qp] : stack_.qps) qp->after_fork_in_child();
    }

private:
    Stack stack_;
};

}  // namespace

std::unique_ptr<Protocol> make_protocol(const Settings& settings, Worker& worker) {
    return std::make_unique<Iwarp>(settings, worker);
}

}  // namespace weft::provider::iwarp
