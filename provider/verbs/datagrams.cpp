// The verbs that only UD needs: address handles and multicast.
#include "provider/verbs/objects.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

struct Ah final : AddressHandle, Object {
    static constexpr Kind kind = Kind::address_handle;

    Ah(Pd& domain, const Path& to)
        : AddressHandle{{.context = domain.context, .pd = &domain}, to}, owner(&domain) {}

    Use<Pd> owner;
};

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* vector) {
    return creating_verb([&](Device&) -> Result<ibv_ah*> {
        const Context& context = Context::of(pd->context);
        const auto path = context.protocol().path_of(context.adapter(), *vector);
        if (!path) return failure(path.error());
        WEFT_TRY(Context::check_room(Ah::kind, "max_ah", max_address_handles));
        return Context::of(pd->context).add<Ah>(Pd::of(pd), *path);
    });
}

// A request that was posted with the handle has its own copy of the path.
int destroy_ah(ibv_ah* handle) { return destroy(handle->context, static_cast<Ah&>(*handle)); }

int attach_multicast(ibv_qp* qp, const ibv_gid* group, std::uint16_t /*lid*/) {
    return verb([&](Device&) { return Qp::of(qp).driver->attach_group(*group); });
}

int detach_multicast(ibv_qp* qp, const ibv_gid* group, std::uint16_t /*lid*/) {
    return verb([&](Device&) { return Qp::of(qp).driver->detach_group(*group); });
}

}  // namespace

void add_datagram_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"create_ah", create_ah},
                                         {"destroy_ah", destroy_ah},
                                         {"attach_mcast", attach_multicast},
                                         {"detach_mcast", detach_multicast}});
}

}  // namespace weft::provider
