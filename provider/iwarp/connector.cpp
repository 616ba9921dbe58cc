#include "provider/iwarp/connector.hpp"

#include "core/settings/refusal.hpp"

namespace weft::provider::iwarp {
namespace {

mpa::ReadDepths depths_of(const ConnectionParameters& parameters) {
    return {.ird = parameters.responder_resources, .ord = parameters.initiator_depth};
}

ConnectionParameters event_parameters(const mpa::SetupFrame& frame, mpa::ReadDepths depths) {
    const ByteView kept =
        std::span{frame.private_data}.first(std::min<std::size_t>(frame.private_data.size(), UINT8_MAX));
    if (kept.size() < frame.private_data.size()) {
        log::info("a peer sent {} bytes of private data; librdmacm can pass on only 255",
                  frame.private_data.size());
    }
    return with_private_data(
        ConnectionParameters{.responder_resources = static_cast<std::uint8_t>(depths.ird),
                             .initiator_depth = static_cast<std::uint8_t>(depths.ord)},
        kept);
}

// Errors become events as in Linux's iWARP connection manager.
CmEvent event_for(std::errc reason) {
    if (reason == std::errc::connection_refused || reason == std::errc::connection_reset)
        return CmEvent::rejected;
    const bool unreachable = reason == std::errc::timed_out || reason == std::errc::host_unreachable ||
                             reason == std::errc::network_unreachable;
    return unreachable ? CmEvent::unreachable : CmEvent::connect_error;
}

}  // namespace

IwarpConnector::IwarpConnector(Stack& stack, std::unique_ptr<Link> link, mpa::SetupFrame request)
    : stack_(stack),
      parked_(std::make_unique<ParkedLink>(std::move(link), ByteView{})),
      request_(std::move(request)) {
    local_ = parked_->link().stream().local();
    remote_ = parked_->link().stream().remote();
    agreement_.depths = mpa::depths_matching(*request_, stack.depth_limits());
}

IwarpConnector::~IwarpConnector() {
    if (request_) (void)reject({}, 0);
}

transport::StreamOptions IwarpConnector::stream_options(const CmOptions& options) const {
    return {.type_of_service = options.type_of_service,
            .ipv6_only = options.ipv6_only.value_or(false),
            .reuse_address = options.reuse_address,
            .segment_per_frame = stack_.settings.mpa.align == Alignment::strict,
            .keepalive = stack_.settings.mpa.keepalive};
}

Result<> IwarpConnector::bind(const Address& local, const CmOptions& options) {
    auto port = stack_.worker.transport().and_then(
        [&](transport::Transport* transport) { return transport->bind(local, stream_options(options)); });
    if (!port) return failure(port.error());
    port_ = std::move(*port);
    local_ = port_->local();
    return {};
}

Result<> IwarpConnector::listen(const CmOptions& options) {
    listener_ = std::make_unique<Listener>(stack_, std::bind_front(&IwarpConnector::on_request, this));
    WEFT_TRY(port_->listen(Listener::max_half_open, stream_options(options), *listener_));
    if (stack_.settings.port_mapper.answer && !local_.unmapped().is_loopback()) {
        mapper_ = std::make_unique<MapperServer>(stack_, local_);
    }
    return {};
}

void IwarpConnector::on_request(std::unique_ptr<Link> link, mpa::SetupFrame request) {
    const ConnectionParameters parameters =
        event_parameters(request, mpa::depths_matching(request, stack_.depth_limits()));
    events().report_request(std::make_unique<IwarpConnector>(stack_, std::move(link), std::move(request)),
                            parameters);
}

Result<mpa::Offer> IwarpConnector::offer_from(mpa::ReadDepths wanted, ByteView private_data,
                                              bool enhanced) const {
    const Settings& settings = stack_.settings;
    WEFT_TRY(check_limit(
        settings, enhanced ? "max_private_data, with revision 2's four bytes," : "max_private_data",
        settings.max_private_data, private_data.size() + (enhanced ? mpa::Enhanced::size : 0)));
    return mpa::Offer{settings.mpa, stack_.depth_limits(), wanted, private_data};
}

Result<> IwarpConnector::connect(const ConnectionParameters& parameters, const CmOptions& options) {
    const auto offer =
        offer_from(depths_of(parameters), private_data_of(parameters), stack_.settings.mpa.revision > 1);
    if (!offer) return failure(offer.error());
    WEFT_TRY(IwarpQp::find_free(stack_, parameters.qp_num));
    qp_number_ = parameters.qp_num;
    initiator_ = std::make_unique<MpaInitiator>(stack_, *port_, local_, remote_, stream_options(options),
                                                offer->wanted, offer->private_data,
                                                std::bind_front(&IwarpConnector::on_mpa_reply, this));
    return {};
}

void IwarpConnector::on_mpa_reply(Result<MpaInitiator::Replied> result) {
    initiator_.reset();
    if (!result) return events().report(event_for(result.error()), -static_cast<int>(result.error()));
    const mpa::SetupFrame& reply = result->reply;
    if (reply.rejected) {
        // RFC 6581 §9.1: the application learns the responder's depths even from a rejection.
        return events().report(CmEvent::rejected, -ECONNREFUSED,
                               event_parameters(reply, mpa::depths_matching(reply, stack_.depth_limits())));
    }
    parked_ = std::move(result->link);
    agreement_ = result->agreement;
    if (agreement_.mismatch == mpa::Mismatch::none) {
        // The ready-to-receive message waits for `establish`, when the application's QP really is ready.
        return events().report(CmEvent::connect_response, 0, event_parameters(reply, agreement_.depths));
    }
    // The endpoint sends the Terminate that RFC 6581 §9 asks for, and ends.
    if (const auto qp = IwarpQp::find_free(stack_, qp_number_))
        return start(**qp, CmEvent::connect_error, -EPROTO);
    parked_.reset();
    events().report(CmEvent::connect_error, -EPROTO);
}

void IwarpConnector::start(IwarpQp& qp, CmEvent event_at_end, int status) {
    const transport::Stream& stream = parked_->link().stream();
    if (!stream.needs_crc()) agreement_.inbound.crc = agreement_.outbound.crc = false;
    connection_ =
        std::make_unique<Connection>(stack_, qp, agreement_, stream.path(),
                                     [this, event_at_end, status] { events().report(event_at_end, status); });
    const auto parked = std::move(parked_);
    connection_->start(*parked);
}

Result<> IwarpConnector::establish() {
    return IwarpQp::find_free(stack_, qp_number_).map([&](IwarpQp* qp) {
        start(*qp, CmEvent::disconnected, 0);
    });
}

Result<> IwarpConnector::accept(const ConnectionParameters& parameters) {
    const auto offer =
        offer_from(depths_of(parameters), private_data_of(parameters), request_->enhanced.has_value());
    if (!offer) return failure(offer.error());
    const auto qp = IwarpQp::find_free(stack_, parameters.qp_num);
    if (!qp) return failure(qp.error());
    if (parked_->closed()) {
        return refuse(std::errc::connection_reset, "{} gave up before its request was accepted",
                      remote_.to_string());
    }
    const mpa::Answer answer = mpa::accept_request(*offer, *request_);
    request_.reset();
    agreement_ = answer.agreement;
    parked_->link().send(stack_.worker.batch(), answer.reply);
    events().report(CmEvent::established, 0, event_parameters({}, agreement_.depths));
    start(**qp, CmEvent::disconnected, 0);
    return {};
}

// MPA has no way for an initiator to reject a reply, so that is just a close.
Result<> IwarpConnector::reject(ByteView private_data, std::uint8_t /*reason*/) {
    if (request_ && !parked_->closed()) {
        const auto offer = offer_from(agreement_.depths, private_data, request_->enhanced.has_value());
        if (!offer) return failure(offer.error());
        parked_->link().send(stack_.worker.batch(), mpa::reject_request(*offer, *request_));
    }
    request_.reset();
    parked_.reset();
    return {};
}

Result<> IwarpConnector::disconnect() {
    if (connection_) {
        connection_->disconnect();
    } else if (initiator_ || parked_) {
        initiator_.reset();
        WEFT_TRY(reject({}, 0));
        events().report(CmEvent::disconnected);
    }
    return {};
}

// The connection gives the QP all that it needs, so these attributes only walk it through its states.
Result<ib_uverbs_qp_attr> IwarpConnector::qp_attributes(ibv_qp_state state, const CmOptions& options) {
    ib_uverbs_qp_attr attributes{};
    attributes.qp_attr_mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
    attributes.qp_state = state;
    attributes.qp_access_flags = remote_access;
    attributes.port_num = 1;
    // TCP keeps its own timers. Programs that set this one expect to read it back.
    if (options.ack_timeout) attributes.qp_attr_mask |= IBV_QP_TIMEOUT;
    attributes.timeout = options.ack_timeout.value_or(0);
    attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(agreement_.depths.ird);
    attributes.max_rd_atomic = static_cast<std::uint8_t>(agreement_.depths.ord);
    return attributes;
}

}  // namespace weft::provider::iwarp
