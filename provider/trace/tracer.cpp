#include "provider/trace/tracer.hpp"

#include "provider/verbs/objects.hpp"

namespace weft::provider::tracing {
namespace {

// These words are part of the file's format. Each list is in the order of its enum.
constexpr auto operation_words =
    std::to_array<std::string_view>({"send", "write", "read", "compare-swap", "fetch-add", "atomic-write",
                                     "invalidate", "bind", "fast-register"});
constexpr auto status_words = std::to_array<std::string_view>(
    {"success",          "loc_len_err",       "loc_qp_op_err",     "loc_eec_op_err",
     "loc_prot_err",     "wr_flush_err",      "mw_bind_err",       "bad_resp_err",
     "loc_access_err",   "rem_inv_req_err",   "rem_access_err",    "rem_op_err",
     "retry_exc_err",    "rnr_retry_exc_err", "loc_rdd_viol_err",  "rem_inv_rd_req_err",
     "rem_abort_err",    "inv_eecn_err",      "inv_eec_state_err", "fatal_err",
     "resp_timeout_err", "general_err"});
constexpr auto event_words =
    std::to_array<std::string_view>({"cq_err", "qp_fatal", "qp_req_err", "qp_access_err"});
constexpr auto region_words = std::to_array<std::string_view>({"region", "fast-region", "window", "window"});
constexpr auto invalidation_words = std::to_array<std::string_view>({"request", "peer", "bind"});
constexpr auto access_words = std::to_array<std::string_view>(
    {"local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind", "zero_based", "on_demand"});
static_assert(operation_words.size() == static_cast<std::size_t>(Operation::fast_register) + 1);
static_assert(status_words.size() == IBV_WC_GENERAL_ERR + 1);
static_assert(event_words.size() == IBV_EVENT_QP_ACCESS_ERR + 1);
static_assert(1U << (access_words.size() - 1) == IBV_ACCESS_ON_DEMAND);

template <typename Enum>
std::string_view word_for(Enum value, std::span<const std::string_view> words) {
    const auto index = static_cast<std::size_t>(value);
    return index < words.size() ? words[index] : "unknown";
}

// Fields that only some events of a kind have.
class Extras {
public:
    template <typename... Args>
    void add(fmt::format_string<Args...> format, Args&&... args) {
        const std::size_t room = text_.size() - size_;
        size_ += std::min(room, fmt::vformat_to_n(&text_.at(0) + size_, room, log::text_of(format),
                                                  fmt::make_format_args(args...))
                                    .size);
    }
    [[nodiscard]] std::string_view text() const { return {text_.data(), size_}; }

private:
    std::array<char, 192> text_{};
    std::size_t size_ = 0;
};

}  // namespace

Posts* Tracer::posts_of(const QpDirectory::Entry* qp) {
    const auto found = qp != nullptr ? posts_.find(qp->core->number()) : posts_.end();
    return found != posts_.end() ? &found->second : nullptr;
}

trace::FrameNumber Tracer::cause_of(const Ends& stream, const rdmap::Header& header,
                                    std::size_t payload_size) {
    Posts* posts = posts_of(qps_.user_of(stream));
    return posts != nullptr ? posts->cause_of(header, payload_size) : 0;
}

trace::FrameNumber Tracer::cause_of(const Path& path, const roce::Packet& packet) {
    if (packet.layout().is_response() || packet.service == roce::Service::congestion) return 0;
    Posts* posts = posts_of(qps_.sender_of(path, packet));
    return posts != nullptr ? posts->cause_of(packet.psn) : 0;
}

void Tracer::after_fork_in_child() {
    recorder_.after_fork_in_child();
    // The earlier posts' frames are in the parent's file.
    for (auto& [number, posts] : posts_) posts.restart({});
}

void Tracer::on_created(ObjectKind kind, Interface& object) {
    if (kind == ObjectKind::srq) srq_numbers_[&static_cast<Srq&>(Object::of(object)).queue] = ++srqs_created_;
    const QpDirectory::Entry* qp = qps_.find(qp_number_of(kind, object).value_or(0));
    if (qp != nullptr) posts_.insert_or_assign(qp->core->number(), Posts{qp->core->capacity().max_send_wr});
}

void Tracer::on_destroying(ObjectKind kind, Interface& object, bool /*abandoned*/) {
    if (kind == ObjectKind::srq) srq_numbers_.erase(&static_cast<Srq&>(Object::of(object)).queue);
    if (const auto number = qp_number_of(kind, object)) posts_.erase(*number);
}

void Tracer::on_state_changed(QueuePair& qp, ibv_qp_state before) {
    // A QP that is being made or destroyed changes state too, but not for the program to see.
    const QpDirectory::Entry* entry = qps_.find(qp.number());
    if (entry == nullptr) return;
    recorder_.event(handled_, "state qp={} from={} to={}", qp.number(), name_of(before), name_of(qp.state()));
    if (qp.state() == IBV_QPS_RTR && entry->ends) note_roce_peer(*entry);
    Posts* posts = posts_of(entry);
    if (posts != nullptr && qp.state() == IBV_QPS_RTS && before < IBV_QPS_RTS)
        posts->restart(roce::to_psn(entry->attributes->sq_psn));
}

void Tracer::note_roce_peer(const QpDirectory::Entry& qp) {
    const Path* path = qp.object->driver->route_to_peer();
    if (path == nullptr) return;
    const auto port = static_cast<std::uint16_t>(settings_.roce.udp_port);
    recorder_.event(0, "connect qp={} local={} remote={} remote_qp={}", qp.core->number(),
                    path->source.with_port(port).to_string(), path->destination.with_port(port).to_string(),
                    qp.attributes->dest_qp_num);
}

void Tracer::on_connected(QueuePair& qp, const Address& local, const Address& remote) {
    recorder_.event(0, "connect qp={} local={} remote={}", qp.number(), local.to_string(),
                    remote.to_string());
}

void Tracer::on_fatal_event(QueuePair& qp, ibv_event_type event) {
    recorder_.event(handled_, "async qp={} event={}", qp.number(), word_for(event, event_words));
}

void Tracer::on_send_posted(QueuePair& qp, std::uint64_t position, const SendRequest& request) {
    if (recorder_.stopped()) return;
    Extras extras;
    if (request.operation != Operation::send && !request.is_local())
        extras.add(" rkey={:#x} iova={:#x}", number(request.remote_key), number(request.remote_iova));
    if (request.remap != nullptr) extras.add(" key={:#x}", number(request.remap->key));
    if (request.invalidates || request.operation == Operation::invalidate)
        extras.add(" invalidate={:#x}", number(request.invalidate_key));
    if (request.has_immediate) extras.add(" immediate={:#x}", request.immediate);
    if (request.solicited) extras.add(" solicited=1");
    if (request.fenced) extras.add(" fenced=1");
    if (!request.inline_data.empty()) extras.add(" inline=1");
    const trace::FrameNumber frame = recorder_.event(
        0, "post-send qp={} wr_id={:#x} op={} length={} signaled={:d}{}", qp.number(), request.id,
        word_for(request.operation, operation_words), request.length, request.signaled, extras.text());

    const QpDirectory::Entry* entry = qps_.find(qp.number());
    Posts* posts = posts_of(entry);
    if (posts == nullptr) return;
    const bool has_packets = !request.is_local() && qp.state() != IBV_QPS_SQE;
    const std::uint32_t packets =
        entry->type == IBV_QPT_UD ? 1 : roce::packets_for(request.length, entry->mtu());
    posts->add(position, request, has_packets ? packets : 0, frame);
}

void Tracer::on_receive_posted(QueuePair* qp, ReceiveQueue& queue, const ibv_recv_wr& request) {
    std::uint64_t length = 0;
    for (int i = 0; i < request.num_sge; ++i) length += request.sg_list[i].length;
    recorder_.event(0, "post-recv {}={} wr_id={:#x} length={}", qp != nullptr ? "qp" : "srq",
                    qp != nullptr ? qp->number() : srq_numbers_[&queue], request.wr_id, length);
}

void Tracer::on_send_retired(QueuePair& qp, std::uint64_t position, const SendRequest& request,
                             ibv_wc_status status) {
    if (recorder_.stopped() || (!request.signaled && status == IBV_WC_SUCCESS)) return;
    const QpDirectory::Entry* entry = qps_.find(qp.number());
    Posts* posts = posts_of(entry);
    Extras extras;
    if (posts != nullptr) {
        if (posts->frame_of(position) != 0) extras.add(" post={}", posts->frame_of(position));
        if (entry->type != IBV_QPT_RC && status != IBV_WC_SUCCESS) posts->forget_packets_from(position);
    }
    recorder_.event(handled_, "completion qp={} wr_id={:#x} op={} status={} length={}{}", qp.number(),
                    request.id, word_for(request.operation, operation_words), word_for(status, status_words),
                    request.length, extras.text());
}

void Tracer::on_receive_completed(QueuePair& qp, const ibv_wc& completion) {
    Extras extras;
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0)
        extras.add(" immediate={:#x}", be32toh(completion.imm_data));
    if ((completion.wc_flags & IBV_WC_WITH_INV) != 0)
        extras.add(" invalidate={:#x}", completion.invalidated_rkey);
    recorder_.event(handled_, "completion qp={} wr_id={:#x} op=recv status={} length={}{}", qp.number(),
                    completion.wr_id, word_for(completion.status, status_words), completion.byte_len,
                    extras.text());
}

void Tracer::on_registered(const Region& region) {
    Extras rights;
    for (std::size_t bit = 0; bit < access_words.size(); ++bit) {
        if ((region.access >> bit & 1) != 0)
            rights.add("{}{}", rights.text().empty() ? "" : ",", access_words.at(bit));
    }
    recorder_.event(0, "register key={:#x} kind={} iova={:#x} length={} access={}", number(region.key),
                    word_for(region.kind, region_words), number(region.iova), region.length,
                    rights.text().empty() ? "none" : rights.text());
}

void Tracer::on_invalidating(const Region& region, Accessor /*who*/, Invalidation how) {
    recorder_.event(handled_, "invalidate key={:#x} by={}", number(region.key),
                    word_for(how, invalidation_words));
}

void Tracer::on_deregistering(const Region& region) {
    recorder_.event(0, "deregister key={:#x}", number(region.key));
}

}  // namespace weft::provider::tracing
