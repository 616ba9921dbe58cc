// libibverbs asks the kernel for GIDs with an ioctl, and never the provider. This answers those two methods.
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "provider/verbs/context.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

class Method {
public:
    explicit Method(ib_uverbs_ioctl_hdr& header) : attributes_(&header.attrs[0], header.num_attrs) {}

    // A value of up to eight bytes stands in place of the pointer.
    [[nodiscard]] std::uint64_t input(std::uint16_t id) const {
        return find(id) != nullptr ? find(id)->data : 0;
    }

    [[nodiscard]] MutableBytes output(std::uint16_t id) const {
        ib_uverbs_attr* attribute = find(id);
        if (attribute == nullptr) return {};
        attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
        return {pointer_from(attribute->data), attribute->len};
    }

private:
    [[nodiscard]] ib_uverbs_attr* find(std::uint16_t id) const {
        const auto found = std::ranges::find(attributes_, id, &ib_uverbs_attr::attr_id);
        return found == attributes_.end() ? nullptr : &*found;
    }

    std::span<ib_uverbs_attr> attributes_;
};

// The caller's structure may be shorter or longer than ours.
template <typename T>
void write_padded(MutableBytes to, const T& value) {
    std::ranges::fill(to, std::byte{0});
    copy_bytes(to, std::as_bytes(std::span{&value, 1}).first(std::min(to.size(), sizeof value)));
}

ibv_gid_entry entry_of(const PortState& port, std::uint32_t index) {
    const HostAddress& gid = port.gids.at(index);
    ibv_gid_entry entry{.gid_index = index,
                        .port_num = port_number,
                        .gid_type = port.is_iwarp ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2,
                        .ndev_ifindex = gid.netdev.index};
    std::memcpy(entry.gid.raw, gid.address.mapped().ip.data(), sizeof entry.gid.raw);
    return entry;
}

Result<> query_entry(const PortState& port, const Method& method) {
    const std::uint64_t index = method.input(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
    if (method.input(UVERBS_ATTR_QUERY_GID_ENTRY_PORT) != port_number ||
        method.input(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS) != 0 || index >= port.gid_table_length()) {
        return failure(std::errc::invalid_argument);
    }
    if (index >= port.gids.size()) return failure(std::errc::no_message_available);
    write_padded(method.output(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY),
                 entry_of(port, static_cast<std::uint32_t>(index)));
    return {};
}

Result<> query_table(const PortState& port, const Method& method) {
    const std::uint64_t size = method.input(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE);
    const MutableBytes entries = method.output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
    if (method.input(UVERBS_ATTR_QUERY_GID_TABLE_FLAGS) != 0 || size == 0 ||
        entries.size() / size < port.gids.size())
        return failure(std::errc::invalid_argument);
    for (std::uint32_t index = 0; index < port.gids.size(); ++index)
        write_padded(entries.subspan(index * size, size), entry_of(port, index));
    write_padded(method.output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES),
                 std::uint64_t{port.gids.size()});
    return {};
}

}  // namespace

// After ENOTTY libibverbs would try no other method, so the rest get EPROTONOSUPPORT.
int answer_ioctl(int fd, void* command) {
    auto& header = *static_cast<ib_uverbs_ioctl_hdr*>(command);
    const bool wants_table = header.method_id == UVERBS_METHOD_QUERY_GID_TABLE;
    if (header.object_id != UVERBS_OBJECT_DEVICE ||
        (!wants_table && header.method_id != UVERBS_METHOD_QUERY_GID_ENTRY))
        return value_or<int>(failure(std::errc::protocol_not_supported), -1);
    const int error = verb([&](Device& device) -> Result<> {
        const auto context = std::ranges::find(Context::all(), fd, &Context::command_fd);
        if (context == Context::all().end()) return failure(std::errc::invalid_argument);
        device.adapters().catch_up();
        return (wants_table ? query_table : query_entry)((*context)->adapter().port, Method{header});
    });
    return error == 0 ? 0 : -1;
}

}  // namespace weft::provider
