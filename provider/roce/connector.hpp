// An rdma_cm id on RoCE: it turns librdmacm's calls into the connection manager's messages, and back.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/roce/keepalive.hpp"

namespace weft::provider::rocev2 {

class RoceConnector final : public Connector, public roce::cm::Observer {
public:
    // The stack is opened late, so that an id takes no slot on the UDP port until it is bound.
    using OpenStack = std::function<Result<Stack*>()>;

    RoceConnector(OpenStack open_stack, std::uint16_t space, ibv_qp_type type)
        : open_stack_(std::move(open_stack)), space_(space), type_(type) {}
    ~RoceConnector() override;

    // A listener gets each connection request here.
    roce::cm::Owner::Admission on_request(roce::cm::Id id, const roce::cm::Message& request,
                                          const Path& path);

private:
    [[nodiscard]] ProtocolKind protocol() const override { return ProtocolKind::roce; }
    void describe_route(rdma_ucm_query_route_resp& route) const override;
    Result<> bind(const Address& local, const CmOptions& options) override;
    void aim(const Address& source, const Address& remote, const CmOptions& options) override;
    Result<> listen(const CmOptions& options) override;
    Result<> connect(const ConnectionParameters& parameters, const CmOptions& options) override;
    Result<> establish() override;
    Result<> accept(const ConnectionParameters& parameters) override;
    Result<> reject(ByteView private_data, std::uint8_t reason) override;
    Result<> notify_established() override;
    Result<> disconnect() override;
    Result<ib_uverbs_qp_attr> qp_attributes(ibv_qp_state state, const CmOptions& options) override;
    Result<DatagramParameters> join(const Address& group, const CmOptions& options) override;
    void leave(const Address& group) override { stack_->groups().leave(group.unmapped()); }

    void on_answer(const roce::cm::Message& message) override;
    void on_established() override;
    void on_no_answer() override;
    void on_disconnected() override;
    void on_quiet() override { events().report(CmEvent::timewait_exit); }

    // The result is null if no RoCE device has the local address any more.
    [[nodiscard]] Adapter* adapter() const;
    [[nodiscard]] ibv_mtu adapter_mtu() const {
        return adapter() != nullptr ? port_mtu(*adapter()) : IBV_MTU_1024;
    }
    [[nodiscard]] Result<ib_uverbs_ah_attr> vector_for(const Path& path) const;
    [[nodiscard]] bool is_datagram() const { return type_ == IBV_QPT_UD; }
    [[nodiscard]] std::uint64_t service() const { return roce::cm::service_id(space_, local_.port); }
    [[nodiscard]] Path path() const { return {local_.unmapped(), remote_.unmapped(), traffic_class_}; }
    Result<roce::cm::Message> offer(roce::cm::Type type, const ConnectionParameters& parameters,
                                    std::size_t header_size);
    [[nodiscard]] EventParameters parameters_of(const roce::cm::Message& message,
                                                std::size_t header_size) const;
    [[nodiscard]] Result<> check_private_data(roce::cm::Type type, std::size_t header_size,
                                              std::size_t size) const;

    // What the two sides have settled, in our view.
    struct Terms {
        ibv_mtu mtu = IBV_MTU_1024;
        std::uint32_t receive_psn = 0;
        std::uint32_t send_psn = 0;
        std::uint32_t local_qp = 0;
        std::uint32_t remote_qp = 0;
        std::uint32_t responder_resources = 0;
        std::uint32_t initiator_depth = 0;
        std::uint32_t retry_count = 0;
        std::uint32_t rnr_retry_count = 0;
        std::uint32_t ack_timeout = 0;
        bool waits_for_receives = false;  // The request allows endless RNR retries.
    };
    void take_terms(const roce::cm::Message& message);

    OpenStack open_stack_;
    Stack* stack_ = nullptr;
    std::uint16_t space_;
    ibv_qp_type type_;
    std::uint8_t traffic_class_ = 0;
    bool is_bound_ = false;
    bool is_passive_ = false;
    roce::cm::Id exchange_{};  // It is 0 until an exchange has begun.
    bool has_terms_ = false;
    Terms terms_;
    std::optional<Keepalive> keepalive_;
};

}  // namespace weft::provider::rocev2
