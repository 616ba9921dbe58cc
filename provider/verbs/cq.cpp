// The verbs of completion queues, plain and extended.
#include <sched.h>

#include "provider/engine/thread_turn.hpp"
#include "provider/verbs/events.hpp"
#include "provider/verbs/objects.hpp"
#include "provider/verbs/strict.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

constexpr std::uint64_t timestamp_fields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

std::uint64_t nanoseconds(auto duration) {
    return static_cast<std::uint64_t>(std::chrono::nanoseconds{duration}.count());
}

bool drive(Worker& worker) {
    return without_exceptions([&](Device&) -> Result<bool> { return worker.poll(); }).value_or(true);
}

// A program may poll one CQ while the traffic is on another's QPs. Those workers take turns.
Worker* worker_to_help(const Worker& polled, pid_t thread) {
    const auto workers = Device::get().workers().all();
    std::array<Worker*, 1 + tuning::max_workers> wanting;
    std::size_t count = 0;
    for (const auto& other : workers.subspan(1)) {
        if (other.get() != &polled && other->wants_help_from(thread)) wanting[count++] = other.get();
    }
    return count == 0 ? nullptr : wanting[polled.waits() % count];
}

// The thread is off its core meanwhile, perhaps for milliseconds. Programs act on "empty" (they check for a
// disconnect and destroy the QP), so it polls once more afterwards.
void yield_core(Cq& cq, std::unique_lock<WorkerMutex>& lock) {
    const Instant start = Clock::now();
    if (!cq.worker->get().yield_policy().permits(start)) return;
    lock.unlock();
    sched_yield();
    const Instant end = Clock::now();
    lock = cq.worker->lock(true);
    Worker& worker = cq.worker->get();
    worker.yield_policy().on_yield(start, end, !cq.queue.empty() || drive(worker));
}

// Hands up to `limit` completions to `take`. If there are none, this thread makes the progress itself.
template <typename Take>
Result<int> poll(Cq& cq, int limit, Take take) {
    auto lock = cq.worker->lock(true);
    cq.last_poller = this_thread();
    Worker* other = nullptr;
    if (cq.queue.empty()) {
        Worker& worker = cq.worker->get();
        const bool found_work = drive(worker);
        if (!found_work) other = worker_to_help(worker, cq.last_poller);
        if (worker.yield_policy().on_poll(found_work)) yield_core(cq, lock);
    }
    int count = 0;
    for (; count < limit && !cq.queue.empty(); ++count) take(count, cq.queue.pop());
    cq.was_found_empty = count == 0;
    if (count > 0) {
        if (!strict::is_on()) cq.queue.remind_of_leftovers();
        cq.worker->get().on_other_activity();
    }
    if (count == 0 && cq.queue.overrun()) return failure(std::errc::value_too_large);
    lock.unlock();
    if (other != nullptr) {
        lock = other->lock(true);
        drive(other->get());
    }
    return count;
}

int poll_cq(ibv_cq* cq, int limit, ibv_wc* out) {
    const auto count =
        poll(Cq::of(cq), limit, [&](int index, const Completion& taken) { out[index] = taken.wc; });
    return count ? *count : -static_cast<int>(count.error());
}

int next_poll(ibv_cq_ex* handle) {
    Cq& cq = Cq::of(handle);
    const auto count = poll(cq, 1, [&](int, const Completion& taken) { cq.current = taken; });
    if (count != 1) return count ? ENOENT : static_cast<int>(count.error());
    cq.wr_id = cq.current.wc.wr_id;
    cq.status = cq.current.wc.status;
    return 0;
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
    if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
    std::unique_lock reading{Cq::of(handle).reading};
    const int error = next_poll(handle);
    if (error == 0) (void)reading.release();
    return error;
}

void install_readers(Cq& cq) {
    cq.start_poll = start_poll;
    cq.next_poll = next_poll;
    cq.end_poll = [](ibv_cq_ex* self) { Cq::of(self).reading.unlock(); };
    cq.read_opcode = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.opcode; };
    cq.read_vendor_err = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.vendor_err; };
    cq.read_byte_len = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.byte_len; };
    cq.read_imm_data = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.imm_data; };
    cq.read_qp_num = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.qp_num; };
    cq.read_src_qp = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.src_qp; };
    cq.read_wc_flags = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.wc_flags; };
    cq.read_slid = [](ibv_cq_ex* self) -> std::uint32_t { return Cq::of(self).current.wc.slid; };
    cq.read_sl = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.sl; };
    cq.read_dlid_path_bits = [](ibv_cq_ex* self) { return Cq::of(self).current.wc.dlid_path_bits; };
    cq.read_completion_ts = [](ibv_cq_ex* self) { return Cq::of(self).current.timestamp; };
    cq.read_completion_wallclock_ns = [](ibv_cq_ex* self) {
        const std::uint64_t age =
            nanoseconds(Clock::now().time_since_epoch()) - Cq::of(self).current.timestamp;
        return nanoseconds(std::chrono::system_clock::now().time_since_epoch()) - age;
    };
}

Result<std::uint32_t> depth_for(const Settings& settings, std::int64_t requested) {
    if (requested < 1)
        return refuse(std::errc::invalid_argument, "a CQ needs at least 1 entry, not {}", requested);
    WEFT_TRY(check_limit(settings, "max_cqe", settings.max_cqe, static_cast<std::uint64_t>(requested)));
    return granted_depth(settings.queue_rounding, static_cast<std::uint32_t>(requested), settings.max_cqe);
}

// libibverbs fills in the rest of the structure.
Result<Cq*> add_cq(Device& device, ibv_context* context, std::int64_t entries, ibv_comp_channel* channel,
                   std::int64_t vector, bool stamps) {
    const auto depth = depth_for(device.settings(), entries);
    if (!depth) return failure(depth.error());
    if (vector < 0 || vector >= context->num_comp_vectors) {
        return refuse(std::errc::invalid_argument, "comp_vector is {}, but the device has only {}", vector,
                      context->num_comp_vectors);
    }
    WEFT_TRY(Context::check_room(Kind::cq, "max_cq", device.settings().max_cq));
    auto events = channel != nullptr ? device.find_channel<VerbsChannel>(channel->fd) : nullptr;
    if (channel != nullptr && (!events || !events->assignment)) {
        return refuse(std::errc::invalid_argument, "descriptor {} is not a completion channel", channel->fd);
    }
    return Context::of(context).add<Cq>(Context::of(context), *depth, std::move(events), stamps);
}

ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
    return ibv_cq_ex_to_cq(creating_verb(
        [&](Device& device) { return add_cq(device, context, entries, channel, vector, false); }));
}

ibv_cq_ex* create_extended_cq(ibv_context* context, ibv_cq_init_attr_ex* init) {
    return creating_verb([&](Device& device) -> Result<Cq*> {
        const std::uint32_t flags = (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? init->flags : 0;
        if ((init->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) != 0 ||
            (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0 ||
            (init->wc_flags & ~(IBV_WC_STANDARD_FLAGS | timestamp_fields)) != 0) {
            return refuse_quietly(std::errc::not_supported,
                                  "an extended CQ has the standard fields and timestamps; "
                                  "comp_mask {:#x}, flags {:#x} and wc_flags {:#x} ask for more",
                                  init->comp_mask, flags, init->wc_flags);
        }
        const auto cq = add_cq(device, context, init->cqe, init->channel, init->comp_vector,
                               (init->wc_flags & timestamp_fields) != 0);
        if (!cq) return cq;
        install_readers(**cq);
        if ((init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0 && init->parent_domain != nullptr)
            (*cq)->parent_domain.reset(&Pd::of(init->parent_domain));
        return cq;
    });
}

int destroy_cq(ibv_cq* handle) {
    Cq& cq = Cq::of(handle);
    return destroy_when_acknowledged(
        cq, cq, "CQ",
        {{cq.completion_events, cq.comp_events_completed}, {cq.async_events, cq.async_events_completed}});
}

int resize_cq(ibv_cq* handle, int entries) {
    return verb([&](Device& device) -> Result<> {
        Cq& cq = Cq::of(handle);
        WEFT_TRY(depth_for(device.settings(), entries).and_then([&](auto depth) {
            return cq.queue.resize(depth);
        }));
        cq.cqe = static_cast<int>(cq.queue.depth());
        return {};
    });
}

int arm_cq(ibv_cq* cq, int solicited_only) {
    if (strict::is_on()) strict::delay_arming(Cq::of(cq));
    return data_verb(*Cq::of(cq).worker, [&](Device&) -> Result<> {
        Cq::of(cq).worker->get().on_arm();
        Cq::of(cq).queue.arm(solicited_only != 0);
        return {};
    });
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* attributes) {
    return verb([&](Device& device) -> Result<> {
        if (!device.settings().cq_moderation) {
            return refuse(std::errc::not_supported, "cq_moderation is off{}",
                          under_profile(device.settings()));
        }
        if ((attributes->attr_mask & ~IBV_CQ_ATTR_MODERATE) != 0) {
            return refuse(std::errc::invalid_argument, "ibv_modify_cq: unknown attr_mask {:#x}",
                          attributes->attr_mask);
        }
        if (attributes->attr_mask == 0) return {};
        Cq::of(cq).queue.moderate(
            {attributes->moderate.cq_count, std::chrono::microseconds{attributes->moderate.cq_period}});
        return {};
    });
}

void fail_users_of(Cq& cq) {
    Context::of(cq.context).for_each<Qp>([&](Qp& qp) {
        const bool uses_it = qp.send_cq.get() == &cq || qp.receive_cq.get() == &cq;
        if (!uses_it || qp.core.state() == IBV_QPS_RESET) return;
        qp.core.fail(IBV_EVENT_QP_FATAL);
        qp.driver->on_fatal("its CQ overran");
    });
}

}  // namespace

Cq::Cq(Context& owner, std::uint32_t depth, std::shared_ptr<VerbsChannel> completion_channel, bool stamps)
    : ibv_cq_ex{},
      worker(completion_channel ? completion_channel->assignment : Device::get().workers().assign()),
      queue(depth, *this),
      completion_events(std::move(completion_channel), static_cast<ibv_cq_ex*>(this)),
      async_events(owner.async_channel(), static_cast<ibv_cq_ex*>(this)),
      moderation_timer(*worker, [this] { queue.on_timer(); }),
      overrun_timer(*worker, [this] { fail_users_of(*this); }),
      has_timestamps(stamps) {
    cqe = static_cast<int>(depth);
}

void Cq::overrun() {
    log::error(
        "a CQ of {} entries overran, and its QPs fail: poll it sooner, or make it as deep as its queues",
        queue.depth());
    async_events.raise(IBV_EVENT_CQ_ERR);
    // The QPs fail later, because one of them is in the middle of completing a request.
    (void)worker->get().transport();  // The timer needs the thread, which a connection may not have started.
    overrun_timer.hold({});
}

bool Cq::hides_completion() {
    // The timer needs the thread, which a connection may not have started.
    if (!strict::is_on() || !worker->get().transport()) return false;
    if (!revealing.running()) revealing.start(strict::next_delay(strict::Step::completion));
    return true;
}

void Cq::list_consumers(std::vector<pid_t>& threads) const {
    const VerbsChannel* channel = completion_events.channel();
    if (!queue.empty()) threads.push_back(last_poller);
    if (channel == nullptr) return;
    threads.push_back(channel->last_reader);
    // A thread that was started for this channel may have yet to run.
    if (channel->last_reader == 0 && channel->size() != 0) list_all_threads(threads);
}

std::uint64_t Cq::timestamp() { return has_timestamps ? nanoseconds(Clock::now().time_since_epoch()) : 0; }

void add_cq_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"create_cq", create_cq},
                                         {"create_cq_ex", create_extended_cq},
                                         {"destroy_cq", destroy_cq},
                                         {"resize_cq", resize_cq},
                                         {"modify_cq", modify_cq},
                                         {"req_notify_cq", arm_cq},
                                         {"poll_cq", poll_cq}});
}

}  // namespace weft::provider
