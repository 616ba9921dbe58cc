// The verbs of shared receive queues.
#include "provider/verbs/events.hpp"
#include "provider/verbs/objects.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

Result<std::uint32_t> depth_for(const Settings& settings, std::uint32_t requested) {
    if (requested == 0) return refuse(std::errc::invalid_argument, "an SRQ needs a max_wr of at least 1");
    WEFT_TRY(check_limit(settings, "max_srq_wr", settings.max_srq_wr, requested));
    return granted_depth(settings.queue_rounding, requested, settings.max_srq_wr);
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
    return creating_verb([&](Device& device) -> Result<ibv_srq*> {
        const Settings& settings = device.settings();
        if (settings.max_srq == 0) {
            return refuse(std::errc::not_supported, "there are no SRQs: max_srq is 0{}",
                          under_profile(settings));
        }
        const auto depth = depth_for(settings, init->attr.max_wr);
        if (!depth) return failure(depth.error());
        WEFT_TRY(check_limit(settings, "max_recv_sge", settings.max_recv_sge, init->attr.max_sge));
        WEFT_TRY(Context::check_room(Kind::srq, "max_srq", settings.max_srq));
        init->attr.max_wr = *depth;
        init->attr.max_sge = std::max(init->attr.max_sge, 1U);
        return Context::of(pd->context).add<Srq>(Pd::of(pd), *depth, init->attr.max_sge);
    });
}

Result<> check_resizable(const Settings& settings) {
    if (settings.srq_resize == SrqResize::supported) return {};
    return refuse(
        settings.srq_resize == SrqResize::einval ? std::errc::invalid_argument : std::errc::not_supported,
        "an SRQ cannot be resized{} (see srq_resize): create it at its full size", under_profile(settings));
}

// `max_sge` is ignored, as ibv_modify_srq(3) says. Either both changes are made, or neither.
int modify_srq(ibv_srq* handle, ibv_srq_attr* attributes, int mask) {
    return verb([&](Device& device) -> Result<> {
        Srq& srq = Srq::of(handle);
        if ((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) != 0) {
            return refuse(std::errc::invalid_argument, "ibv_modify_srq: unknown mask {:#x}", mask);
        }
        const bool resizes = (mask & IBV_SRQ_MAX_WR) != 0;
        if (resizes) WEFT_TRY(check_resizable(device.settings()));
        const auto depth = resizes ? depth_for(device.settings(), attributes->max_wr) : srq.queue.depth();
        if (!depth) return failure(depth.error());
        const std::uint32_t limit = (mask & IBV_SRQ_LIMIT) != 0 ? attributes->srq_limit : srq.queue.limit();
        if (limit > *depth) {
            return refuse(std::errc::invalid_argument, "srq_limit {} is above the SRQ's size of {}", limit,
                          *depth);
        }
        if (resizes) {
            WEFT_TRY(srq.queue.resize(*depth));
            attributes->max_wr = *depth;
        }
        srq.queue.arm(limit, srq.events);
        return {};
    });
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
    return verb([&](Device&) -> Result<> {
        const ReceiveQueue& queue = Srq::of(srq).queue;
        *attributes = {.max_wr = queue.depth(), .max_sge = queue.max_sge(), .srq_limit = queue.limit()};
        return {};
    });
}

int destroy_srq(ibv_srq* handle) {
    Srq& srq = Srq::of(handle);
    return destroy_when_acknowledged(srq, srq, "SRQ", {{srq.events, srq.events_completed}});
}

}  // namespace

void add_srq_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"create_srq", create_srq},
                                         {"modify_srq", modify_srq},
                                         {"query_srq", query_srq},
                                         {"destroy_srq", destroy_srq}});
}

}  // namespace weft::provider
