#include "provider/host/resources.hpp"

#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_netlink.h>
#include <sys/stat.h>

#include "provider/host/stat_source.hpp"

namespace weft::host {
namespace {

using stats::ResourceRow;

struct Listing {
    const char* name;
    unsigned command;
    std::optional<ResourceRow::Kind> kind;  // QPs have rows of their own.
    std::uint16_t table;
    std::uint16_t entry;
    std::uint16_t number;
};

#define WEFT_LISTING(name, NAME, kind, number) \
    {name,                                     \
     RDMA_NLDEV_CMD_RES_##NAME##_GET,          \
     kind,                                     \
     RDMA_NLDEV_ATTR_RES_##NAME,               \
     RDMA_NLDEV_ATTR_RES_##NAME##_ENTRY,       \
     RDMA_NLDEV_ATTR_RES_##number}

constexpr auto listings = std::to_array<Listing>({
    WEFT_LISTING("pd", PD, ResourceRow::Kind::pd, PDN),
    WEFT_LISTING("cq", CQ, ResourceRow::Kind::cq, CQN),
    WEFT_LISTING("qp", QP, std::nullopt, LQPN),
    WEFT_LISTING("cm_id", CM_ID, ResourceRow::Kind::cm_id, CM_IDN),
    WEFT_LISTING("mr", MR, ResourceRow::Kind::mr, MRN),
    WEFT_LISTING("ctx", CTX, ResourceRow::Kind::context, CTXN),
    WEFT_LISTING("srq", SRQ, ResourceRow::Kind::srq, SRQN),
});

#undef WEFT_LISTING

ino_t network_of(const std::string& process) {
    struct stat status{};
    stat(fmt::format("/proc/{}/ns/net", process).c_str(), &status);
    return status.st_ino;
}

void add_address(netlink::Writer& message, std::uint16_t type, const Address& address) {
    if (address.family == Address::Family::none) return;
    sockaddr_storage storage{};
    const sockaddr_in6 known = address.to_sockaddr();
    std::memcpy(&storage, &known, sizeof known);
    message.add(type, storage);
}

// Linux numbers the types and states of QPs as libibverbs does.
void add_fields(netlink::Writer& message, const stats::QpRow& qp) {
    message.add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{1}).add(RDMA_NLDEV_ATTR_RES_LQPN, qp.number);
    if (qp.peer_qp != 0) message.add(RDMA_NLDEV_ATTR_RES_RQPN, qp.peer_qp);
    message.add(RDMA_NLDEV_ATTR_RES_SQ_PSN, qp.send_psn);
    message.add(RDMA_NLDEV_ATTR_RES_TYPE, static_cast<std::uint8_t>(qp.type));
    message.add(RDMA_NLDEV_ATTR_RES_STATE, static_cast<std::uint8_t>(qp.state));
}

void add_fields(netlink::Writer& message, const ResourceRow& row) {
    using enum ResourceRow::Kind;
    if (row.kind == pd || row.kind == cq) message.add(RDMA_NLDEV_ATTR_RES_USECNT, std::uint64_t{row.users});
    if (row.kind == cq) message.add(RDMA_NLDEV_ATTR_RES_CQE, static_cast<std::uint32_t>(row.size));
    if (row.kind == srq) message.add(RDMA_NLDEV_ATTR_RES_TYPE, std::uint8_t{IBV_SRQT_BASIC});
    if (row.kind == mr) {
        message.add(RDMA_NLDEV_ATTR_RES_MRLEN, row.size);
        message.add(RDMA_NLDEV_ATTR_RES_RKEY, row.key).add(RDMA_NLDEV_ATTR_RES_LKEY, row.key);
    }
    if (row.kind != cm_id) return;
    message.add(RDMA_NLDEV_ATTR_PORT_INDEX, std::uint32_t{1}).add(RDMA_NLDEV_ATTR_RES_STATE, row.state);
    message.add(RDMA_NLDEV_ATTR_RES_PS, std::uint32_t{row.port_space});
    if (row.key != 0)
        message.add(RDMA_NLDEV_ATTR_RES_LQPN, row.key)
            .add(RDMA_NLDEV_ATTR_RES_TYPE, static_cast<std::uint8_t>(row.qp_type));
    add_address(message, RDMA_NLDEV_ATTR_RES_SRC_ADDR, row.local);
    add_address(message, RDMA_NLDEV_ATTR_RES_DST_ADDR, row.remote);
}

}  // namespace

Resources Resources::gather() {
    Resources found;
    const ino_t here = network_of("thread-self");
    for (const int pid : stats::Source::find_all()) {
        if (network_of(std::to_string(pid)) != here) continue;
        auto snapshot =
            stats::Source::open(pid).and_then([](const auto& source) { return source->ask(true); });
        if (snapshot) found.processes_.push_back(std::move(*snapshot));
    }
    return found;
}

bool Resources::is_listing(unsigned command) {
    return std::ranges::count(listings, command, &Listing::command) != 0;
}

void Resources::add_summary(netlink::Writer& message, const std::string& device) const {
    message.nest(RDMA_NLDEV_ATTR_RES_SUMMARY, [&] {
        for (const Listing& listing : listings) {
            std::uint64_t count = 0;
            list(listing.command, device, [&](const Fill&) { ++count; });
            message.nest(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY, [&] {
                message.add_text(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, listing.name);
                message.add(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, count);
            });
        }
    });
}

void Resources::list(unsigned command, const std::string& device,
                     const std::function<void(const Fill&)>& reply) const {
    const Listing& listing = *std::ranges::find(listings, command, &Listing::command);
    const stats::Name name = stats::Name::of(device);
    std::uint32_t listed = 0;
    for (const stats::Snapshot& snapshot : processes_) {
        const auto add = [&](const auto& row) {
            if (row.device.letters != name.letters) return;
            reply([&](netlink::Writer& message) {
                message.nest(listing.table, [&] {
                    message.nest(listing.entry, [&] {
                        if (listing.kind) message.add(listing.number, listed++);
                        add_fields(message, row);
                        message.add(RDMA_NLDEV_ATTR_RES_PID, snapshot.process.pid);
                    });
                });
            });
        };
        if (!listing.kind) std::ranges::for_each(snapshot.qps, add);
        for (const ResourceRow& row : snapshot.resources) {
            if (row.kind == listing.kind) add(row);
        }
    }
}

}  // namespace weft::host
