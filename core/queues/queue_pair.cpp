#include "core/queues/queue_pair.hpp"

#include <endian.h>

#include "core/queues/observer.hpp"

namespace weft {
namespace {

ibv_wc_opcode completion_opcode(Operation operation) {
    switch (operation) {
        case Operation::send: return IBV_WC_SEND;
        case Operation::write: return IBV_WC_RDMA_WRITE;
        case Operation::read: return IBV_WC_RDMA_READ;
        case Operation::compare_swap: return IBV_WC_COMP_SWAP;
        case Operation::fetch_add: return IBV_WC_FETCH_ADD;
        case Operation::atomic_write: return IBV_WC_ATOMIC_WRITE;
        case Operation::invalidate: return IBV_WC_LOCAL_INV;
        case Operation::bind_window: return IBV_WC_BIND_MW;
        case Operation::fast_register: return IBV_WC_DRIVER1;  // WEFTDV_WC_FASTREG
    }
    return IBV_WC_SEND;
}

// The request must not be a local one.
Traffic traffic_of(Operation operation) {
    switch (operation) {
        case Operation::send: return Traffic::send;
        case Operation::write: return Traffic::write;
        case Operation::read: return Traffic::read;
        default: return Traffic::atomic;
    }
}

}  // namespace

std::string_view name_of(ibv_qp_state state) {
    constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state < names.size() ? names.at(state) : "an unknown state";
}

QueuePair::QueuePair(const Config& config, MemoryTable& memory, EventSink& events)
    : config_(config),
      memory_(memory),
      events_(events),
      sends_(config.capacity.max_send_wr, config.capacity.max_send_sge, config.capacity.max_inline_data),
      own_(config.identity.pd, config.capacity.max_recv_wr, config.capacity.max_recv_sge) {}

QueuePair::~QueuePair() { purge_completions(); }

void QueuePair::purge_completions() {
    config_.send_cq->purge(number());
    if (config_.receive_cq != config_.send_cq) config_.receive_cq->purge(number());
}

void QueuePair::set_state(ibv_qp_state state) {
    const ibv_qp_state before = std::exchange(state_, state);
    if (before == state) return;
    Observer::tell([&](Observer& observer) { observer.on_state_changed(*this, before); });
    if (state == IBV_QPS_ERR) {
        flush();
        if (config_.shared_receives != nullptr) events_.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
    } else if (state == IBV_QPS_RESET) {
        purge_completions();
        sends_.clear();
        own_.clear();
        receiving_ = false;
    }
}

void QueuePair::flush() {
    while (!sends_.idle()) complete_send(IBV_WC_WR_FLUSH_ERR);
    // An SRQ keeps its receives for the other QPs, except one that a message had begun to fill.
    while (receiving_ || own_.take(receive_)) complete_receive({.status = IBV_WC_WR_FLUSH_ERR});
}

void QueuePair::fail(ibv_event_type event) {
    if (state_ == IBV_QPS_ERR) return;
    count(&QpCounters::fatal_events);
    Observer::tell([&](Observer& observer) { observer.on_fatal_event(*this, event); });
    events_.raise(event);
    set_state(IBV_QPS_ERR);
}

void QueuePair::count_failure(ibv_wc_status status) {
    count(status == IBV_WC_WR_FLUSH_ERR ? &QpCounters::flushed : &QpCounters::errors);
}

void QueuePair::complete_send(ibv_wc_status status) {
    const SendRequest& request = sends_.retire();
    Observer::tell([&](Observer& observer) { observer.on_completing(*this, &request, status); });
    Observer::tell(
        [&](Observer& observer) { observer.on_send_retired(*this, sends_.retired() - 1, request, status); });
    if (status != IBV_WC_SUCCESS) {
        count_failure(status);
    } else if (!request.is_local()) {
        count(traffic_of(request.operation), request.length);
    }
    if (!request.signaled && status == IBV_WC_SUCCESS) return;
    ibv_wc wc{};
    wc.wr_id = request.id;
    wc.status = status;
    wc.opcode = completion_opcode(request.operation);
    wc.byte_len = request.length;
    wc.qp_num = number();
    config_.send_cq->push({.wc = wc, .send_queue = &sends_, .next_position = sends_.retired()}, false);
}

Result<void, AccessError> QueuePair::execute_local(const SendRequest& request) {
    switch (request.operation) {
        case Operation::bind_window: return memory_.bind_window(*request.remap, identity());
        case Operation::fast_register: return memory_.fast_register(*request.remap, identity());
        default: return memory_.invalidate(request.invalidate_key, identity());
    }
}

ibv_wc_status QueuePair::status_of_failed(const SendRequest& request) {
    return request.is_local() ? IBV_WC_MW_BIND_ERR : IBV_WC_LOC_PROT_ERR;
}

const Receive* QueuePair::current_receive() {
    if (!receiving_) receiving_ = receives().take(receive_);
    if (receiving_) return &receive_;
    count(&QpCounters::no_receive);
    Observer::tell([this](Observer& observer) { observer.on_no_receive(*this); });
    return nullptr;
}

void QueuePair::complete_receive(const Delivery& delivery) {
    receiving_ = false;
    ibv_wc wc{};
    wc.wr_id = receive_.id;
    wc.status = delivery.status;
    wc.opcode = delivery.opcode;
    wc.byte_len = delivery.length;
    wc.wc_flags = delivery.flags;
    wc.src_qp = delivery.source_qp;
    wc.sl = delivery.service_level;
    wc.slid = delivery.source_lid;
    // The field is also `invalidated_rkey`, which is in host order.
    const bool immediate = (delivery.flags & IBV_WC_WITH_IMM) != 0;
    wc.imm_data = immediate ? htobe32(delivery.immediate_or_key) : delivery.immediate_or_key;
    wc.qp_num = number();
    Observer::tell([&](Observer& observer) { observer.on_completing(*this, nullptr, wc.status); });
    Observer::tell([&](Observer& observer) { observer.on_receive_completed(*this, wc); });
    if (wc.status != IBV_WC_SUCCESS) {
        count_failure(wc.status);
    } else {  // The bytes of a Write with Immediate have been counted as a Write's.
        count(Traffic::receive, wc.opcode == IBV_WC_RECV ? wc.byte_len : 0);
    }
    config_.receive_cq->push({.wc = wc}, delivery.solicited);
}

Result<void, AccessError> QueuePair::check_buffers(const SendRequest& request) {
    const bool is_filled = request.operation == Operation::read || request.is_atomic();
    const Access access = is_filled ? Access{IBV_ACCESS_LOCAL_WRITE} : local_read;
    for (const Sge& sge : request.sges) {
        WEFT_TRY(memory_.resolve(sge.key, sge.iova, sge.length, access, identity()));
    }
    return {};
}

Result<std::span<Extent>, AccessError> QueuePair::resolve(std::span<const Sge> sges, std::uint32_t offset,
                                                          std::uint32_t length, Access access, Accessor who) {
    std::size_t count = 0;
    for (const Sge& sge : sges) {
        if (length == 0) break;
        if (offset >= sge.length) {
            offset -= sge.length;
            continue;
        }
        if (wraps(sge.iova, sge.length)) return failure(AccessError::wraps);
        const std::uint32_t part = std::min(length, sge.length - offset);
        const auto extent = memory_.resolve(sge.key, sge.iova + offset, part, access, who);
        if (!extent) return failure(extent.error());
        extents_.at(count++) = *extent;
        length -= part;
        offset = 0;
    }
    if (length != 0) return failure(AccessError::out_of_bounds);
    return std::span{extents_}.first(count);
}

Result<Gathered, AccessError> QueuePair::gather(const SendRequest& request, std::uint32_t offset,
                                                std::uint32_t length) {
    if (!request.inline_data.empty())
        return Gathered{.inline_data = request.inline_data.subspan(offset, length)};
    const auto extents = resolve(request.sges, offset, length, local_read, identity());
    if (!extents) return failure(extents.error());
    return Gathered{.extents = *extents};
}

Result<void, AccessError> QueuePair::scatter(std::span<const Sge> sges, std::uint32_t offset, ByteView bytes,
                                             Accessor who) {
    const auto extents =
        resolve(sges, offset, static_cast<std::uint32_t>(bytes.size()), IBV_ACCESS_LOCAL_WRITE, who);
    if (!extents) return failure(extents.error());
    for (Extent& extent : *extents) {
        const std::size_t size = extent.size();
        extent.place(bytes.first(size));
        bytes = bytes.subspan(size);
    }
    return {};
}

Result<void, AccessError> QueuePair::scatter(const SendRequest& request, std::uint32_t offset,
                                             ByteView bytes) {
    return scatter(request.sges, offset, bytes, identity());
}

Result<void, AccessError> QueuePair::scatter_to_receive(std::uint32_t offset, ByteView bytes) {
    // An SRQ's buffers belong to the SRQ's PD, which need not be the QP's.
    return scatter(receive_.sges(), offset, bytes, {receives().pd(), identity().qp});
}

Result<Extent, AccessError> QueuePair::resolve_remote(Key key, Iova iova, std::uint64_t length,
                                                      Access access) {
    if (length != 0 && (access_ & access) != access) return failure(AccessError::no_rights);
    return memory_.resolve(key, iova, length, access, identity());
}

}  // namespace weft
