// The verbs of protection domains, thread domains and parent domains.
#include "provider/verbs/objects.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

ibv_pd* allocate_pd(ibv_context* context) {
    return creating_verb([&](Device& device) -> Result<ibv_pd*> {
        WEFT_TRY(Context::check_room(Kind::pd, "max_pd", device.settings().max_pd));
        return Context::of(context).add<Pd>(PdId{device.new_identity()});
    });
}

int deallocate_pd(ibv_pd* pd) {
    return verb([&](Device&) -> Result<> {
        WEFT_TRY(check_unused(Pd::of(pd), "PD"));
        Context::of(pd->context).remove(Pd::of(pd));
        return {};
    });
}

ibv_td* allocate_td(ibv_context* context, ibv_td_init_attr* init) {
    return creating_verb([&](Device&) -> Result<ibv_td*> {
        if (init->comp_mask != 0)
            return refuse(std::errc::invalid_argument, "ibv_alloc_td: unknown comp_mask {:#x}",
                          init->comp_mask);
        ibv_td& domain = Context::of(context).thread_domains().emplace_back();
        domain.context = context;
        return &domain;
    });
}

int deallocate_td(ibv_td* td) {
    return verb([&](Device&) -> Result<> {
        WEFT_TRY(check_unused(static_cast<ThreadDomain&>(*td), "thread domain"));
        Context::of(td->context).thread_domains().remove_if([td](const ibv_td& each) { return &each == td; });
        return {};
    });
}

// The allocators are for buffers that a card reads, and weft has none.
ibv_pd* allocate_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* init) {
    return creating_verb([&](Device& device) -> Result<ibv_pd*> {
        constexpr std::uint32_t known =
            IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
        if (init->pd == nullptr || init->pd->context != context ||
            (init->td != nullptr && init->td->context != context) || (init->comp_mask & ~known) != 0) {
            return refuse(std::errc::invalid_argument,
                          "a parent domain needs a PD, and may have a thread domain, of its own context; its "
                          "comp_mask is {:#x}",
                          init->comp_mask);
        }
        WEFT_TRY(Context::check_room(Kind::pd, "max_pd", device.settings().max_pd));
        Pd& base = Pd::of(init->pd);
        ibv_pd* parent = Context::of(context).add<Pd>(base.id, &base, static_cast<ThreadDomain*>(init->td));
        *parent = base;
        return parent;
    });
}

}  // namespace

void add_domain_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"alloc_pd", allocate_pd},
                                         {"dealloc_pd", deallocate_pd},
                                         {"alloc_td", allocate_td},
                                         {"dealloc_td", deallocate_td},
                                         {"alloc_parent_domain", allocate_parent_domain}});
}

}  // namespace weft::provider
