// The verbs that create, change and destroy queue pairs.
#include "provider/engine/thread_turn.hpp"
#include "provider/verbs/events.hpp"
#include "provider/verbs/objects.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

// Programs that ask for no inline data still expect a little, as every card gives it.
constexpr std::uint32_t usual_inline = 64;

Result<ibv_qp_cap> grant_capacity(const Settings& settings, ibv_qp_cap wanted, bool has_srq) {
    if (has_srq) wanted.max_recv_wr = wanted.max_recv_sge = 0;
    WEFT_TRY(check_limit(settings, "max_qp_wr", settings.max_qp_wr,
                         std::max(wanted.max_send_wr, wanted.max_recv_wr)));
    WEFT_TRY(check_limit(settings, "max_send_sge", settings.max_send_sge, wanted.max_send_sge));
    WEFT_TRY(check_limit(settings, "max_recv_sge", settings.max_recv_sge, wanted.max_recv_sge));
    // No query reports this limit, so programs find it by trying.
    WEFT_TRY(check_limit(settings, "max_inline_data", settings.max_inline_data, wanted.max_inline_data,
                         std::errc::invalid_argument, log::Level::info));
    return ibv_qp_cap{
        .max_send_wr = granted_depth(settings.queue_rounding, wanted.max_send_wr, settings.max_qp_wr),
        .max_recv_wr = granted_depth(settings.queue_rounding, wanted.max_recv_wr, settings.max_qp_wr),
        .max_send_sge = std::max(wanted.max_send_sge, 1U),
        .max_recv_sge = has_srq ? 0 : std::max(wanted.max_recv_sge, 1U),
        .max_inline_data =
            std::max(wanted.max_inline_data, std::min(usual_inline, settings.max_inline_data))};
}

Result<> check_extensions(const Protocol& protocol, const ibv_qp_init_attr_ex& init) {
    const bool has_flags = (init.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && init.create_flags != 0;
    constexpr std::uint32_t known =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    if ((init.comp_mask & ~known) != 0 || has_flags) {
        return refuse_quietly(std::errc::not_supported,
                              "ibv_create_qp_ex: comp_mask {:#x} asks for more than a PD and send_ops_flags",
                              init.comp_mask);
    }
    if ((init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == 0) return {};
    const std::uint64_t lacking = init.send_ops_flags & ~protocol.send_operations(init.qp_type);
    if (lacking == 0) return {};
    return refuse(std::errc::not_supported, "ibv_create_qp_ex: this QP cannot do send_ops_flags {:#x}",
                  lacking);
}

Result<> check_members(const ibv_context* context, const ibv_qp_init_attr_ex& init) {
    if ((init.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || init.pd == nullptr || init.send_cq == nullptr ||
        init.recv_cq == nullptr) {
        return refuse(std::errc::invalid_argument, "a QP needs a PD, a send CQ and a receive CQ");
    }
    if (init.pd->context != context || Cq::of(init.send_cq).context != context ||
        Cq::of(init.recv_cq).context != context || (init.srq != nullptr && init.srq->context != context)) {
        return refuse(std::errc::invalid_argument, "a QP's PD, CQs and SRQ must all belong to its context");
    }
    return {};
}

ibv_qp* create_extended_qp(ibv_context* context, ibv_qp_init_attr_ex* init) {
    return creating_verb([&](Device& device) -> Result<ibv_qp*> {
        WEFT_TRY(Context::of(context).protocol().check_qp_type(init->qp_type));
        WEFT_TRY(check_extensions(Context::of(context).protocol(), *init));
        WEFT_TRY(check_members(context, *init));
        const auto capacity = grant_capacity(device.settings(), init->cap, init->srq != nullptr);
        if (!capacity) return failure(capacity.error());
        WEFT_TRY(Context::check_room(Kind::qp, "max_qp", device.settings().max_qp));
        const auto number = device.take_qp_number(Context::of(context).adapter(), init->qp_type);
        if (!number) return failure(number.error());
        init->cap = *capacity;
        Device::get().note_use();
        try {
            return &Context::of(context).add<Qp>(*init, *number)->qp_base;
        } catch (const std::bad_alloc&) {
            device.release_qp_number(*number);
            throw;
        }
    });
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
    ibv_qp_init_attr_ex extended{.qp_context = init->qp_context,
                                 .send_cq = init->send_cq,
                                 .recv_cq = init->recv_cq,
                                 .srq = init->srq,
                                 .cap = init->cap,
                                 .qp_type = init->qp_type,
                                 .sq_sig_all = init->sq_sig_all,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = pd};
    ibv_qp* qp = create_extended_qp(pd->context, &extended);
    init->cap = extended.cap;
    return qp;
}

// Checks the rules that hold for every protocol.
Result<> check_attributes(const Settings& settings, const Qp& qp, const ibv_qp_attr& given, int mask) {
    const auto has = [&](int flag) { return (mask & flag) != 0; };
    if (has(IBV_QP_STATE) && given.qp_state > IBV_QPS_ERR) {
        return refuse(std::errc::invalid_argument, "QP {}: {} is not a state", qp.core.number(),
                      int{given.qp_state});
    }
    if (has(IBV_QP_CUR_STATE) && given.cur_qp_state != qp.core.state()) {
        return refuse(std::errc::invalid_argument, "QP {}: cur_qp_state is {}, but it is in {}",
                      qp.core.number(), name_of(given.cur_qp_state), name_of(qp.core.state()));
    }
    if (has(IBV_QP_CAP | IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT)) {
        return refuse(std::errc::not_supported,
                      "QP {}: resizing, alternate paths and rate limits are not supported", qp.core.number());
    }
    if (has(IBV_QP_PORT) && given.port_num != port_number) {
        return refuse(std::errc::invalid_argument, "there is no port {}: {} has only port 1", given.port_num,
                      Context::of(qp.qp_base.context).adapter().spec.name);
    }
    if (has(IBV_QP_PKEY_INDEX) && given.pkey_index != 0) {
        return refuse(std::errc::invalid_argument, "pkey_index is {}; the only one is 0", given.pkey_index);
    }
    if (has(IBV_QP_MAX_QP_RD_ATOMIC))
        WEFT_TRY(check_limit(settings, "max_ord", settings.max_ord, given.max_rd_atomic));
    if (has(IBV_QP_MAX_DEST_RD_ATOMIC)) {
        WEFT_TRY(check_limit(settings, "max_ird", settings.max_ird, given.max_dest_rd_atomic));
    }
    return {};
}

void store_attributes(ibv_qp_attr& stored, const ibv_qp_attr& given, int mask) {
    const auto copy = [&](int flag, auto member) {
        if ((mask & flag) != 0) stored.*member = given.*member;
    };
    copy(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify);
    copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
    copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
    copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
    copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
    copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
    copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
    copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
    copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
    copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
    copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
    copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
    copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
    copy(IBV_QP_PATH_MIG_STATE, &ibv_qp_attr::path_mig_state);
    copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
}

void place_on_worker(const Qp& qp) {
    if (qp.driver->protocol() == ProtocolKind::roce) Device::get().workers().bring_to_first(qp.worker.get());
}

Result<> modify(Device& device, Qp& qp, const ibv_qp_attr& given, int mask) {
    WEFT_TRY(check_attributes(device.settings(), qp, given, mask));
    const auto next =
        qp.driver->check_modify(given, mask, (mask & IBV_QP_STATE) != 0 ? given.qp_state : qp.core.state());
    if (!next) return failure(next.error());
    place_on_worker(qp);
    store_attributes(qp.attributes, given, mask);
    if ((mask & IBV_QP_ACCESS_FLAGS) != 0) qp.core.set_access(given.qp_access_flags);
    if (*next == IBV_QPS_SQD || *next == IBV_QPS_ERR) qp.closer = this_thread();
    qp.core.set_state(*next);
    qp.driver->on_modified();
    return {};
}

// As Linux does, this waits up to a second for the link address of the peer or its router.
int modify_qp(ibv_qp* handle, ibv_qp_attr* given, int mask) {
    using namespace std::chrono_literals;
    for (Duration waited{}; waited < 1s;) {
        const Result<> done =
            locked([&](Device& device) { return modify(device, Qp::of(handle), *given, mask); });
        if (done != failure(std::errc::operation_in_progress)) return error_number(done);
        const Duration pause = std::clamp<Duration>(waited, 100us, 50ms);
        sys::sleep_for(pause);
        waited += pause;
    }
    return error_number(refuse(std::errc::timed_out,
                               "QP {} cannot reach its peer: no host answers for that address, or for its "
                               "router's (see `ip neighbour`)",
                               handle->qp_num));
}

int query_qp(ibv_qp* handle, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* init) {
    return verb([&](Device&) -> Result<> {
        Qp& qp = Qp::of(handle);
        *attributes = qp.attributes;
        attributes->qp_state = qp.core.state();
        Observer::tell([&](Observer& observer) { observer.on_querying(qp.core, attributes->qp_state); });
        attributes->cur_qp_state = attributes->qp_state;
        attributes->cap = qp.core.capacity();
        qp.driver->describe(*attributes);
        *init = {.qp_context = handle->qp_context,
                 .send_cq = handle->send_cq,
                 .recv_cq = handle->recv_cq,
                 .srq = handle->srq,
                 .cap = qp.core.capacity(),
                 .qp_type = handle->qp_type,
                 .sq_sig_all = qp.signal_all ? 1 : 0};
        return {};
    });
}

int destroy_qp(ibv_qp* handle) {
    Qp& qp = Qp::of(handle);
    return destroy_when_acknowledged(qp, *handle, "QP", {{qp.events, handle->events_completed}});
}

}  // namespace

Qp::Qp(const ibv_qp_init_attr_ex& init, std::uint32_t number)
    : abi::QueuePair{},
      owner(&Pd::of(init.pd)),
      send_cq(&Cq::of(init.send_cq)),
      receive_cq(&Cq::of(init.recv_cq)),
      srq(init.srq != nullptr ? &Srq::of(init.srq) : nullptr),
      worker(*send_cq->worker),
      signal_all(init.sq_sig_all != 0),
      events(Context::of(init.pd->context).async_channel(), &qp_base),
      core({.number = number,
            .identity = {owner->id, QpId{Device::get().new_identity()}},
            .capacity = init.cap,
            .send_cq = &send_cq->queue,
            .receive_cq = &receive_cq->queue,
            .shared_receives = init.srq != nullptr ? &srq->queue : nullptr,
            .port_tally = Device::get().adapters().tally_for(Context::of(init.pd->context).adapter(),
                                                             worker.get().index())},
           Device::get().memory(), events),
      driver(
          Context::of(init.pd->context)
              .protocol()
              .make_driver(Context::of(init.pd->context).adapter(), core, worker, init.qp_type, attributes)) {
    Device::get().workers().join({send_cq->worker.get(), receive_cq->worker.get(),
                                  srq.get() != nullptr ? srq->worker.get() : nullptr});
    place_on_worker(*this);
    qp_base = {.context = init.pd->context,
               .qp_context = init.qp_context,
               .pd = init.pd,
               .send_cq = init.send_cq,
               .recv_cq = init.recv_cq,
               .srq = init.srq,
               .handle = number,
               .qp_num = number,
               .state = IBV_QPS_RESET,
               .qp_type = init.qp_type,
               .mutex = PTHREAD_MUTEX_INITIALIZER,
               .cond = PTHREAD_COND_INITIALIZER};
    if ((init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) builder = Builder::install(*this);
    Device::get().qp_threads()[number] = [this](std::vector<pid_t>& threads) {
        threads.push_back(closer);
        send_cq->list_consumers(threads);
        if (receive_cq.get() != send_cq.get()) receive_cq->list_consumers(threads);
    };
}

Qp::~Qp() {
    Device::get().qp_threads().erase(core.number());
    driver->update_counters();
    Device::get().past_counters() += core.counters();
    Device::get().release_qp_number(core.number());
}

void add_qp_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"create_qp", create_qp},
                                         {"create_qp_ex", create_extended_qp},
                                         {"modify_qp", modify_qp},
                                         {"query_qp", query_qp},
                                         {"destroy_qp", destroy_qp}});
}

}  // namespace weft::provider
