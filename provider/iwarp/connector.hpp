// An rdma_cm id under iWARP: a TCP port, and then a listener or one connection.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/iwarp/connection.hpp"
#include "provider/iwarp/listener.hpp"
#include "provider/iwarp/mpa_initiator.hpp"

namespace weft::provider::iwarp {

class IwarpConnector final : public Connector {
public:
    explicit IwarpConnector(Stack& stack) : stack_(stack) {}
    // This constructor makes the connector for a peer's request.
    IwarpConnector(Stack& stack, std::unique_ptr<Link> link, mpa::SetupFrame request);
    ~IwarpConnector() override;

    [[nodiscard]] ProtocolKind protocol() const override { return ProtocolKind::iwarp; }
    Result<> bind(const Address& local, const CmOptions& options) override;
    Result<> listen(const CmOptions& options) override;
    Result<> connect(const ConnectionParameters& parameters, const CmOptions& options) override;
    Result<> establish() override;
    Result<> accept(const ConnectionParameters& parameters) override;
    Result<> reject(ByteView private_data, std::uint8_t reason) override;
    Result<> disconnect() override;
    Result<ib_uverbs_qp_attr> qp_attributes(ibv_qp_state state, const CmOptions& options) override;

private:
    [[nodiscard]] transport::StreamOptions stream_options(const CmOptions& options) const;
    Result<mpa::Offer> offer_from(mpa::ReadDepths wanted, ByteView private_data, bool enhanced) const;
    void on_request(std::unique_ptr<Link> link, mpa::SetupFrame request);
    void on_mpa_reply(Result<MpaInitiator::Replied> result);
    void start(IwarpQp& qp, CmEvent event_at_end, int status);

    Stack& stack_;
    std::unique_ptr<Listener> listener_;
    transport::Handle<transport::Port> port_;
    std::unique_ptr<MapperServer> mapper_;
    std::unique_ptr<MpaInitiator> initiator_;
    std::uint32_t qp_number_ = 0;

    std::unique_ptr<ParkedLink> parked_;      // The link waits here for the application's answer.
    std::optional<mpa::SetupFrame> request_;  // The peer's request is kept until it is answered.
    mpa::Agreement agreement_;
    std::unique_ptr<Connection> connection_;
};

}  // namespace weft::provider::iwarp
