#include "provider/automatic/automatic.hpp"

namespace weft::provider::automatic {
namespace {

// While it lives, the process keeps its slot of the RoCE port, though it has not opened that.
class SlotHold : NonMovable {
public:
    SlotHold(Device& device, unsigned& holders) : device_(device), holders_(++holders) {}
    ~SlotHold() {
        transport::Transport* transport = device_.worker().opened_transport();
        if (--holders_ == 0 && transport != nullptr) transport->cancel_roce_reservation();
    }

private:
    Device& device_;
    unsigned& holders_;
};

// An RC QP is iWARP's until it is given an address vector, and again after RESET.
class EitherQp final : public QpDriver {
public:
    EitherQp(Device& device, Adapter& adapter, QueuePair& qp, const WorkerRef& worker,
             ibv_qp_attr& attributes, unsigned& holders)
        : device_(device),
          adapter_(adapter),
          qp_(qp),
          attributes_(attributes),
          hold_(std::in_place, device, holders),
          iwarp_(
              device.protocol(ProtocolKind::iwarp).make_driver(adapter, qp, worker, IBV_QPT_RC, attributes)) {
    }

    Result<ibv_qp_state> check_modify(const ibv_qp_attr& change, int mask, ibv_qp_state next) override {
        if (roce_ || (mask & (IBV_QP_AV | IBV_QP_DEST_QPN)) == 0)
            return driver().check_modify(change, mask, next);
        const ibv_qp_attr before = attributes_;
        auto roce = make_roce_driver();
        attributes_ = before;  // A new RoCE driver clears them.
        if (!roce) return failure(roce.error());
        return (*roce)->check_modify(change, mask, next).map([&](ibv_qp_state state) {
            roce_ = std::move(*roce);
            return state;
        });
    }

    void on_modified() override {
        driver().on_modified();
        if (qp_.state() == IBV_QPS_RESET) roce_.reset();
        if (qp_.state() == IBV_QPS_RTR || qp_.state() == IBV_QPS_RTS) hold_.reset();
    }

    void describe(ibv_qp_attr& attributes) const override { driver().describe(attributes); }
    [[nodiscard]] Address peer() const override { return driver().peer(); }
    [[nodiscard]] DataPath path() const override { return driver().path(); }
    [[nodiscard]] ProtocolKind protocol() const override { return driver().protocol(); }
    [[nodiscard]] const Path* route_to_peer() const override { return driver().route_to_peer(); }
    [[nodiscard]] bool is_inherited() const override { return driver().is_inherited(); }
    void update_counters() override { driver().update_counters(); }
    void on_fatal(std::string_view reason) override { driver().on_fatal(reason); }
    bool cut(std::string_view reason) override { return driver().cut(reason); }
    Result<> admit(const ibv_send_wr& posted, SendRequest& request) override {
        return driver().admit(posted, request);
    }
    void on_posted() override { driver().on_posted(); }
    Result<> attach_group(const ibv_gid& /*group*/) override { return refuse_multicast(); }
    Result<> detach_group(const ibv_gid& /*group*/) override { return refuse_multicast(); }

private:
    [[nodiscard]] QpDriver& driver() const { return roce_ ? *roce_ : *iwarp_; }

    [[nodiscard]] Result<> refuse_multicast() const {
        return refuse(std::errc::invalid_argument, "QP {} is not UD, so it has no multicast groups",
                      qp_.number());
    }

    Result<std::unique_ptr<QpDriver>> make_roce_driver() {
        Protocol& roce = device_.protocol(ProtocolKind::roce);
        const auto slot = roce.qp_number_prefix(IBV_QPT_RC);
        if (!slot) return failure(slot.error());
        if (*slot == qp_.number() >> 16)
            return roce.make_driver(adapter_, qp_, device_.worker(), IBV_QPT_RC, attributes_);
        return refuse(
            std::errc::not_supported,
            "RoCE packets cannot reach QP {}, whose number lacks this process's slot {}: connect a new "
            "QP by hand, or run with `--protocol roce`",
            qp_.number(), *slot);
    }

    Device& device_;
    Adapter& adapter_;
    QueuePair& qp_;
    ibv_qp_attr& attributes_;
    std::optional<SlotHold> hold_;
    std::unique_ptr<QpDriver> iwarp_;
    std::unique_ptr<QpDriver> roce_;
};

class Automatic final : public Protocol {
public:
    explicit Automatic(Device& device) : device_(device), roce_(device.protocol(ProtocolKind::roce)) {}

    void describe(ibv_device_attr_ex& device) const override { roce_.describe(device); }
    [[nodiscard]] ibv_port_attr port_attributes(const Adapter& adapter) const override {
        return roce_.port_attributes(adapter);
    }
    [[nodiscard]] std::uint64_t send_operations(ibv_qp_type type) const override {
        return roce_.send_operations(type);
    }
    Result<> check_qp_type(ibv_qp_type type) override { return roce_.check_qp_type(type); }

    // A program that only uses rdma_cm must not take UDP port 4791, nor be limited by its slots.
    Result<std::uint8_t> qp_number_prefix(ibv_qp_type type) override {
        if (type != IBV_QPT_RC) return roce_.qp_number_prefix(type);
        const auto slot = device_.worker().transport().and_then([&](transport::Transport* transport) {
            return transport->reserve_roce_slot(device_.settings().roce);
        });
        return slot.value_or(0);
    }

    std::unique_ptr<QpDriver> make_driver(Adapter& adapter, QueuePair& qp, const WorkerRef& worker,
                                          ibv_qp_type type, ibv_qp_attr& attributes) override {
        if (type != IBV_QPT_RC) return roce_.make_driver(adapter, qp, worker, type, attributes);
        return std::make_unique<EitherQp>(device_, adapter, qp, worker, attributes, slot_holders_);
    }

    Result<std::unique_ptr<Connector>> make_connector(rdma_ucm_port_space space, ibv_qp_type type) override {
        return (space == RDMA_PS_TCP ? device_.protocol(ProtocolKind::iwarp) : roce_)
            .make_connector(space, type);
    }

    Result<Path> path_of(const Adapter& adapter, const ibv_ah_attr& vector) override {
        return roce_.path_of(adapter, vector);
    }

private:
    Device& device_;
    Protocol& roce_;
    unsigned slot_holders_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> make_protocol(Device& device) { return std::make_unique<Automatic>(device); }

}  // namespace weft::provider::automatic
