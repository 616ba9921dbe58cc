#include "provider/roce/connector.hpp"

#include "core/base/random.hpp"
#include "core/settings/refusal.hpp"
#include "roce/attributes.hpp"

namespace weft::provider::rocev2 {
namespace {

namespace cm = roce::cm;
using cm::Manager;
using cm::Message;

constexpr std::uint32_t udp_qkey = 0x0123'4567;   // librdmacm's RDMA_UDP_QKEY.
constexpr std::uint8_t default_ack_timeout = 16;  // 268 ms.
constexpr std::uint8_t longest_rnr_timer = 0;     // 655 ms, which is Linux's choice.
constexpr std::uint8_t brisk_rnr_timer = 12;      // 0.64 ms.
constexpr std::uint32_t max_retry_count = 7;      // Some programs ask for more than the three bits hold.

std::uint8_t narrow(std::uint32_t value) { return static_cast<std::uint8_t>(value); }

std::uint32_t random_psn() { return sys::random() & roce::mask_24; }

class Discard final : public transport::DatagramEvents {
    void on_datagram(const Address& /*from*/, ByteView /*bytes*/) override {}
};

// An address is ours if a port can be bound to it.
Result<> check_local(Worker& worker, const Address& local) {
    if (local.is_wildcard()) return {};
    if (local.is_multicast()) return failure(std::errc::address_not_available);
    Discard discard;
    return worker.transport()
        .and_then([&](transport::Transport* transport) {
            return transport->bind_datagram(local.with_port(0), discard);
        })
        .map([](const auto&) {});
}

Result<> if_allowed(bool allowed, const Address& remote) {
    if (allowed) return {};
    return refuse(std::errc::invalid_argument, "the exchange with {} has already ended", remote.to_string());
}

}  // namespace

RoceConnector::~RoceConnector() {
    if (exchange_ != cm::Id{}) {
        stack_->manage([&](Manager& manager, Instant now) { return manager.release(exchange_, now); });
    }
    if (is_passive_) stack_->services().remove_connection(service());
    if (is_bound_) stack_->services().unbind(service(), *this);
}

Adapter* RoceConnector::adapter() const {
    return stack_->adapters().serving(local_, static_cast<rdma_ucm_port_space>(space_), ProtocolKind::roce);
}

Result<ib_uverbs_ah_attr> RoceConnector::vector_for(const Path& path) const {
    if (adapter() == nullptr) return failure(std::errc::address_not_available);
    return vector_of(*adapter(), path, stack_->adapters().network());
}

Result<> RoceConnector::bind(const Address& local, const CmOptions& options) {
    const auto stack = open_stack_();
    if (!stack) return failure(stack.error());
    stack_ = *stack;
    const auto port = check_local(stack_->worker(), local.unmapped()).and_then([&] {
        return stack_->services().bind(
            space_, {this, {local.unmapped(), options.ipv6_only.value_or(false)}, options.reuse_address});
    });
    if (!port) return failure(port.error());
    local_ = local.with_port(*port);
    is_bound_ = true;
    return {};
}

void RoceConnector::aim(const Address& source, const Address& remote, const CmOptions& options) {
    Connector::aim(source, remote, options);
    traffic_class_ = options.type_of_service;
    const auto mtu = stack_->port().mtu_to(remote.unmapped());
    terms_.mtu = mtu ? roce::path_mtu_within(*mtu).value_or(IBV_MTU_256) : adapter_mtu();
}

Result<> RoceConnector::listen(const CmOptions& /*options*/) {
    WEFT_TRY(stack_->services().listen(service(), *this));
    log::info("roce: listening on {}", local_.to_string());
    return {};
}

void RoceConnector::describe_route(rdma_ucm_query_route_resp& route) const {
    ib_user_path_rec& record = route.ib_route[0];
    std::memcpy(record.sgid, local_.mapped().ip.data(), sizeof record.sgid);
    if (remote_.family == Address::Family::none) return;
    constexpr std::uint8_t exactly = 2;
    route.num_paths = 1;
    std::memcpy(record.dgid, remote_.mapped().ip.data(), sizeof record.dgid);
    record.reversible = 1;
    record.numb_path = 1;
    record.hop_limit = Path::default_hop_limit;
    record.traffic_class = traffic_class_;
    record.mtu = terms_.mtu;
    record.packet_life_time = default_ack_timeout - 1;
    record.mtu_selector = record.packet_life_time_selector = exactly;
}

Result<> RoceConnector::check_private_data(cm::Type type, std::size_t header_size, std::size_t size) const {
    const std::size_t room = Message::private_size(type) - header_size;
    if (size <= room) return {};
    return refuse(std::errc::invalid_argument,
                  "this message to {} holds {} bytes of private data on RoCE; {} were given",
                  remote_.to_string(), room, size);
}

// Builds our side's part of a request, a reply, a lookup or its reply.
Result<Message> RoceConnector::offer(cm::Type type, const ConnectionParameters& parameters,
                                     std::size_t header_size) {
    WEFT_TRY(check_private_data(type, header_size, parameters.private_data_len));
    terms_.local_qp = parameters.qp_num;
    Message message{.type = type,
                    .qp_number = parameters.qp_num,
                    .qkey = is_datagram() ? udp_qkey : 0,
                    .first_psn = terms_.receive_psn,
                    .responder_resources = parameters.responder_resources,
                    .initiator_depth = parameters.initiator_depth,
                    .transport_type = type_ == IBV_QPT_UC ? 1U : 0U,
                    .flow_control = parameters.flow_control != 0 ? 1U : 0U,
                    .retry_count = std::min<std::uint32_t>(parameters.retry_count, max_retry_count),
                    .rnr_retry_count = std::min<std::uint32_t>(parameters.rnr_retry_count, max_retry_count),
                    .srq = parameters.srq != 0 ? 1U : 0U,
                    .path_mtu = terms_.mtu,
                    .ack_timeout = terms_.ack_timeout,
                    .ack_delay = default_ack_timeout - 1};
    copy_bytes(std::span{message.private_storage}.subspan(header_size), private_data_of(parameters));
    return message;
}

// Reads the peer's request or reply. Each side names the PSN that it wants to receive first.
void RoceConnector::take_terms(const Message& message) {
    const Settings& settings = stack_->settings();
    has_terms_ = true;
    terms_.send_psn = message.first_psn;
    terms_.remote_qp = message.qp_number;
    terms_.responder_resources = std::min(message.initiator_depth, settings.max_ird);
    terms_.initiator_depth = std::min(message.responder_resources, settings.max_ord);
    terms_.rnr_retry_count = message.rnr_retry_count;
}

EventParameters RoceConnector::parameters_of(const Message& message, std::size_t header_size) const {
    const ByteView data = message.private_data().subspan(header_size);
    if (is_datagram()) {
        return with_private_data(
            DatagramParameters{.qp_num = message.qp_number,
                               .qkey = message.qkey,
                               .ah_attr = vector_for(path()).value_or(ib_uverbs_ah_attr{})},
            data);
    }
    return with_private_data(ConnectionParameters{.qp_num = message.qp_number,
                                                  .srq = narrow(message.srq),
                                                  .responder_resources = narrow(message.initiator_depth),
                                                  .initiator_depth = narrow(message.responder_resources),
                                                  .flow_control = narrow(message.flow_control),
                                                  .retry_count = narrow(message.retry_count),
                                                  .rnr_retry_count = narrow(message.rnr_retry_count)},
                             data);
}

Result<> RoceConnector::connect(const ConnectionParameters& parameters, const CmOptions& options) {
    WEFT_TRY(stack_->check_reach(remote_));
    traffic_class_ = options.type_of_service;
    terms_.receive_psn = random_psn();
    terms_.ack_timeout = std::min<std::uint8_t>(options.ack_timeout.value_or(default_ack_timeout), 31);
    auto request =
        offer(is_datagram() ? cm::Type::lookup_request : cm::Type::request, parameters, cm::IpHeader::size);
    if (!request) return failure(request.error());
    terms_.retry_count = request->retry_count;
    terms_.waits_for_receives = request->rnr_retry_count == roce::retry_forever;
    request->service_id = cm::service_id(space_, remote_.port);
    cm::IpHeader{local_.unmapped(), remote_.unmapped()}.emit(request->private_storage);
    exchange_ = stack_->manage(
        [&](Manager& manager, Instant now) { return manager.connect(path(), *request, *this, now); });
    return {};
}

cm::Owner::Admission RoceConnector::on_request(cm::Id id, const Message& request, const Path& path) {
    const auto header = cm::IpHeader::parse(request.private_data());
    if (!header || (request.type == cm::Type::lookup_request) != is_datagram())
        return {.refusal = cm::Reason::unsupported};
    if (!is_datagram() && request.transport_type != (type_ == IBV_QPT_UC ? 1U : 0U)) {
        return {.refusal = cm::Reason::invalid_transport_type};
    }
    auto connector = std::make_unique<RoceConnector>(open_stack_, space_, type_);
    RoceConnector& passive = *connector;
    passive.stack_ = stack_;
    passive.local_ = path.source.with_port(local_.port);
    passive.remote_ = path.destination.with_port(header->source.port);
    if (passive.adapter() == nullptr) return {.refusal = cm::Reason::invalid_service_id};
    passive.traffic_class_ = narrow(request.traffic_class);
    passive.terms_ = {.mtu = is_datagram() ? passive.adapter_mtu() : static_cast<ibv_mtu>(request.path_mtu),
                      .receive_psn = random_psn(),
                      .retry_count = request.retry_count,
                      .ack_timeout = request.ack_timeout,
                      .waits_for_receives = request.rnr_retry_count == roce::retry_forever};
    passive.take_terms(request);
    // When the backlog is full, the request simply comes again.
    const EventParameters parameters = passive.parameters_of(request, cm::IpHeader::size);
    if (!events().report_request(std::move(connector), parameters)) return {};
    passive.exchange_ = id;
    passive.is_passive_ = true;
    stack_->services().add_connection(service());
    return {&passive};
}

Result<> RoceConnector::accept(const ConnectionParameters& parameters) {
    const auto reply = offer(is_datagram() ? cm::Type::lookup_reply : cm::Type::reply, parameters, 0);
    if (!reply) return failure(reply.error());
    terms_.responder_resources = parameters.responder_resources;
    terms_.initiator_depth = parameters.initiator_depth;
    return if_allowed(
        stack_->manage([&](Manager& manager, Instant now) { return manager.accept(exchange_, *reply, now); }),
        remote_);
}

Result<> RoceConnector::establish() {
    return if_allowed(stack_->manage([&](Manager& manager, Instant) { return manager.confirm(exchange_); }),
                      remote_)
        .map([&] { keepalive_.emplace(*stack_, exchange_, terms_.local_qp); });
}

Result<> RoceConnector::notify_established() {
    if (stack_ == nullptr || is_datagram()) return failure(std::errc::invalid_argument);
    if (keepalive_) return failure(std::errc::already_connected);
    const bool done =
        stack_->manage([&](Manager& manager, Instant) { return manager.establish_early(exchange_); });
    return done ? Result<>{} : failure(std::errc::invalid_argument);
}

Result<> RoceConnector::reject(ByteView private_data, std::uint8_t reason) {
    WEFT_TRY(check_private_data(is_datagram() ? cm::Type::lookup_reply : cm::Type::reject, 0,
                                private_data.size()));
    return if_allowed(stack_->manage([&](Manager& manager, Instant now) {
        return manager.reject(exchange_, private_data, now, cm::Reason{reason});
    }),
                      remote_);
}

// Both sides call rdma_disconnect, so it is no error if the connection has ended.
Result<> RoceConnector::disconnect() {
    stack_->manage([&](Manager& manager, Instant now) { return manager.disconnect(exchange_, now); });
    return {};
}

void RoceConnector::on_answer(const Message& message) {
    const auto status = static_cast<int>(message.reason);
    const EventParameters parameters = parameters_of(message, 0);
    if (message.type == cm::Type::reject) return events().report(CmEvent::rejected, status, parameters);
    if (is_datagram())
        return events().report(status == 0 ? CmEvent::established : CmEvent::unreachable, status, parameters);
    take_terms(message);
    events().report(CmEvent::connect_response, 0, parameters);
}

void RoceConnector::on_established() {
    keepalive_.emplace(*stack_, exchange_, terms_.local_qp);
    events().report(CmEvent::established);
}

void RoceConnector::on_disconnected() {
    keepalive_.reset();
    events().report(CmEvent::disconnected);
}

void RoceConnector::on_no_answer() {
    log::warn(
        "{} did not answer on UDP port {}: does its program run with `--protocol roce`, and the same "
        "roce.udp_port?",
        remote_.host(), stack_->settings().roce.udp_port);
    events().report(CmEvent::unreachable, -ETIMEDOUT);
}

Result<ib_uverbs_qp_attr> RoceConnector::qp_attributes(ibv_qp_state state, const CmOptions& options) {
    ib_uverbs_qp_attr attributes{.qp_attr_mask = IBV_QP_STATE,
                                 .qp_state = state,
                                 .qkey = udp_qkey,
                                 .qp_access_flags = remote_access,
                                 .port_num = 1};
    if (state == IBV_QPS_INIT) {
        attributes.qp_attr_mask |=
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
        return attributes;
    }
    if (is_datagram() || !has_terms_ || (state != IBV_QPS_RTR && state != IBV_QPS_RTS)) {
        return refuse_quietly(std::errc::invalid_argument,
                              "rdma_init_qp_attr: this id has no attributes for {} yet", name_of(state));
    }
    const auto vector = vector_for(path());
    if (!vector) return failure(vector.error());
    const bool reliable = type_ == IBV_QPT_RC;
    if (state == IBV_QPS_RTR) {
        attributes.qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                   (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    } else {
        attributes.qp_attr_mask |=
            IBV_QP_SQ_PSN |
            (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    }
    attributes.ah_attr = *vector;
    attributes.path_mtu = terms_.mtu;
    attributes.dest_qp_num = terms_.remote_qp;
    attributes.rq_psn = terms_.receive_psn;
    attributes.sq_psn = terms_.send_psn;
    attributes.max_dest_rd_atomic = narrow(terms_.responder_resources);
    attributes.max_rd_atomic = narrow(terms_.initiator_depth);
    // With endless retries, the timer decides only how soon the Send goes on, and not whether it fails.
    attributes.min_rnr_timer = terms_.waits_for_receives ? brisk_rnr_timer : longest_rnr_timer;
    attributes.timeout = options.ack_timeout.value_or(narrow(terms_.ack_timeout));
    attributes.retry_cnt = narrow(terms_.retry_count);
    attributes.rnr_retry = narrow(terms_.rnr_retry_count);
    return attributes;
}

Result<DatagramParameters> RoceConnector::join(const Address& group, const CmOptions& options) {
    const Path path{local_.unmapped(), group.unmapped(), options.type_of_service};
    if (!is_datagram() || path.source.is_wildcard() || path.source.family != path.destination.family) {
        return refuse(std::errc::invalid_argument,
                      "to join {}, an id needs RDMA_PS_UDP and a local address of the same IP version",
                      group.host());
    }
    const auto vector = vector_for(path);
    if (!vector) return failure(vector.error());
    const HostAddress* known = stack_->adapters().network().find(path.source);
    WEFT_TRY(stack_->groups().join(path.destination, {known != nullptr ? known->netdev.index : 0}));
    return DatagramParameters{.qp_num = roce::multicast_qp_number, .qkey = udp_qkey, .ah_attr = *vector};
}

}  // namespace weft::provider::rocev2
