// Any series of verbs through stock libibverbs, on guarded memory. It runs under `weft run --protocol roce`,
// where QPs can be joined by hand. The input never chooses an address: every packet goes to 127.0.0.1.
#include <infiniband/weftdv.h>

#include "tests/fuzz/arena.hpp"
#include "tests/support/qp_states.h"

namespace weft::fuzz {
namespace {

constexpr std::size_t object_count = 3;
constexpr std::uint32_t verbs_qkey = 0x1111;
constexpr unsigned every_right = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

struct OpenDevice {
    OpenDevice() {
        ibv_device** list = ibv_get_device_list(nullptr);
        require(list != nullptr && list[0] != nullptr && weftdv_is_supported(list[0]),
                "it runs under `weft run`");
        context = ibv_open_device(list[0]);
        ibv_free_device_list(list);
        constexpr std::array<std::uint8_t, 16> wanted{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};
        for (ibv_global_route& route = loopback.grh; !std::ranges::equal(route.dgid.raw, wanted);) {
            require(
                ibv_query_gid(context, 1, ++route.sgid_index, &route.dgid) == 0 && route.sgid_index != 254,
                "the device has a GID for 127.0.0.1");
        }
    }

    ibv_context* context;
    ibv_ah_attr loopback{.grh = {.sgid_index = 255, .hop_limit = 1}, .is_global = 1, .port_num = 1};
};

// Stores any number in a field of an enum type, as a C program can.
template <typename Enum>
void set_raw(Enum& field, unsigned value) {
    static_assert(sizeof field == sizeof value);
    std::memcpy(&field, &value, sizeof value);
}

class VerbsUser : NonMovable {
public:
    VerbsUser(OpenDevice& device, Input& input) : device_(device), input_(input) {
        for (ibv_pd*& pd : pds_) pd = ibv_alloc_pd(device.context);
        handle_ = ibv_create_ah(pds_[0], &device.loopback);
    }

    ~VerbsUser() {
        const auto clear = [](auto& objects, auto destroy) {
            for (auto* object : objects)
                require(object == nullptr || destroy(object) == 0, "all can be destroyed");
        };
        clear(qps_, ibv_destroy_qp);
        clear(windows_, ibv_dealloc_mw);
        clear(regions_, ibv_dereg_mr);
        clear(srqs_, ibv_destroy_srq);
        clear(cqs_, ibv_destroy_cq);
        require(ibv_destroy_ah(handle_) == 0, "all can be destroyed");
        clear(pds_, ibv_dealloc_pd);
    }

    void step() {
        switch (input_.below(10)) {
            case 0: return use_cq(choose(cqs_));
            case 1: return use_region(input_.below(regions_.size()));
            case 2: return use_qp(choose(qps_));
            case 3: return use_window(choose(windows_));
            case 4: return use_srq(choose(srqs_));
            case 5: return post_receive();
            case 6: return poll();
            default: return post_send();
        }
    }

private:
    template <typename T, std::size_t size>
    T*& choose(std::array<T*, size>& objects) {
        return objects.at(input_.below(size));
    }

    template <typename T>
    static void try_to_destroy(T*& object, int (*destroy)(T*)) {
        if (destroy(object) == 0) object = nullptr;
    }

    ibv_pd* choose_pd() { return pds_.at(input_.seldom() ? 1 : 0); }
    // Large counts that a device accepts would only measure the allocator.
    std::uint32_t choose_count(std::uint32_t usual) {
        return input_.seldom() ? input_.one_of<std::uint32_t>({0, 1, 33, INT32_MAX, UINT32_MAX}) : usual;
    }
    unsigned choose_access() { return input_.seldom() ? input_.below(256) : every_right; }

    void use_cq(ibv_cq*& cq) {
        const int depth = static_cast<int>(choose_count(16));
        if (cq == nullptr) return void(cq = ibv_create_cq(device_.context, depth, nullptr, nullptr, 0));
        ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {input_.any<std::uint8_t>(), 1}};
        switch (input_.below(4)) {
            case 0: ibv_resize_cq(cq, depth); break;
            case 1: ibv_req_notify_cq(cq, input_.flag() ? 1 : 0); break;
            case 2: ibv_modify_cq(cq, &moderation); break;
            default: try_to_destroy(cq, ibv_destroy_cq);
        }
    }

    // The last slot is for fast registration, and is granted whole for as long as its region exists.
    void use_region(std::size_t slot) {
        ibv_mr*& region = regions_.at(slot);
        if (region != nullptr && input_.flag()) {
            ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_PD, choose_pd(), nullptr, 0, 0);
        } else if (region != nullptr) {
            try_to_destroy(region, ibv_dereg_mr);
        } else if (slot == regions_.size() - 1) {
            arena_.grant(slot, 0, Arena::slot_size, true);
            region = weftdv_alloc_mr(choose_pd(), choose_count(2));
            buffers_.at(slot) = {0, Arena::slot_size, region != nullptr ? region->lkey : 0};
        } else {
            const unsigned access = choose_access();
            const MutableBytes range = arena_.grant(slot, input_.below(256), Arena::slot_size - 256,
                                                    (access & IBV_ACCESS_LOCAL_WRITE) != 0);
            const std::uint64_t iova = input_.around(address_of(range.data()));
            region = ibv_reg_mr_iova2(choose_pd(), range.data(), range.size(), iova, access);
            buffers_.at(slot) = {iova, static_cast<std::uint32_t>(range.size()),
                                 region != nullptr ? region->lkey : 0};
        }
        if (region == nullptr) arena_.revoke(slot);
    }

    // A key outlives its region here, so stale ones get used.
    ibv_sge choose_sge() {
        const ibv_sge& whole = buffers_.at(input_.below(buffers_.size()));
        const std::uint32_t length =
            input_.around(input_.one_of<std::uint32_t>({8, 0, 100, 5000, whole.length}));
        return {whole.addr + input_.around<std::uint64_t>(input_.flag() ? whole.length - length : 0), length,
                whole.lkey};
    }

    ibv_mw_bind_info choose_binding() {
        const ibv_sge range = buffers_.back() = choose_sge();
        return {choose(regions_), range.addr, range.length, choose_access() & ~IBV_ACCESS_MW_BIND};
    }

    void use_window(ibv_mw*& window) {
        if (window == nullptr)
            return void(window = ibv_alloc_mw(choose_pd(), input_.one_of({IBV_MW_TYPE_2, IBV_MW_TYPE_1})));
        ibv_qp* qp = choose(qps_);
        if (qp == nullptr || input_.flag()) return try_to_destroy(window, ibv_dealloc_mw);
        ibv_mw_bind bind{.send_flags = input_.below(4), .bind_info = choose_binding()};
        ibv_bind_mw(qp, window, &bind);
        buffers_.back().lkey = window->rkey;
    }

    void use_srq(ibv_srq*& srq) {
        ibv_srq_init_attr wanted{.attr = {choose_count(4), choose_count(2), input_.below(8)}};
        if (srq == nullptr) return void(srq = ibv_create_srq(choose_pd(), &wanted));
        if (input_.seldom()) return try_to_destroy(srq, ibv_destroy_srq);
        ibv_modify_srq(srq, &wanted.attr, static_cast<int>(input_.below(8)));
        ibv_query_srq(srq, &wanted.attr);
    }

    void use_qp(ibv_qp*& qp) {
        if (qp == nullptr) return create_qp(qp);
        ibv_qp_attr attributes{};
        ibv_qp_init_attr initial{};
        switch (input_.below(8)) {
            case 5: ibv_query_qp(qp, &attributes, ~0, &initial); break;
            case 6: return modify_at_random(qp);
            case 7: return try_to_destroy(qp, ibv_destroy_qp);
            default: connect(qp);
        }
    }

    void create_qp(ibv_qp*& qp) {
        ibv_qp_init_attr wanted{
            .send_cq = choose(cqs_),
            .recv_cq = choose(cqs_),
            .srq = input_.flag() ? choose(srqs_) : nullptr,
            .cap = {choose_count(8), choose_count(8), choose_count(3), choose_count(3), choose_count(64)},
            .qp_type = input_.one_of({IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RC, IBV_QPT_RAW_PACKET}),
            .sq_sig_all = input_.flag() ? 1 : 0};
        qp = ibv_create_qp(choose_pd(), &wanted);
        if (qp != nullptr && !input_.seldom()) connect(qp);
    }

    ibv_qp_attr attributes_towards(const ibv_qp* peer) {
        const auto small = [&](std::uint8_t usual) { return input_.around(usual); };
        ibv_qp_attr attributes{.qkey = verbs_qkey,
                               .dest_qp_num = peer->qp_num,
                               .qp_access_flags = choose_access() & ~IBV_ACCESS_MW_BIND,
                               .ah_attr = device_.loopback,
                               .max_rd_atomic = small(2),
                               .max_dest_rd_atomic = small(2),
                               .min_rnr_timer = small(1),
                               .port_num = 1,
                               .timeout = small(8),
                               .retry_cnt = small(1),
                               .rnr_retry = small(1)};
        set_raw(attributes.path_mtu, input_.seldom() ? input_.below(8) : unsigned{IBV_MTU_1024});
        return attributes;
    }

    // Connects the QP to another, or to itself.
    void connect(ibv_qp* qp) {
        const ibv_qp* peer = choose(qps_);
        ibv_qp_attr attributes = attributes_towards(peer != nullptr ? peer : qp);
        attributes.qp_state = IBV_QPS_RESET;
        ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
        bring_to_rts(qp, attributes);
    }

    void modify_at_random(ibv_qp* qp) {
        ibv_qp_attr attributes = attributes_towards(qp);
        attributes.en_sqd_async_notify = 1;
        set_raw(attributes.qp_state, input_.below(8));
        const int extra = input_.flag() ? 1 << input_.below(26) : 0;
        ibv_modify_qp(qp, &attributes, input_.around(IBV_QP_STATE | extra));
    }

    std::vector<ibv_sge> choose_list() {
        std::vector<ibv_sge> list(input_.one_of({1, 1, 2, 3, 0, 4}));
        for (ibv_sge& sge : list) sge = choose_sge();
        return list;
    }

    void post_receive() {
        std::vector<ibv_sge> list = choose_list();
        ibv_recv_wr request{.sg_list = list.data(), .num_sge = static_cast<int>(list.size())};
        ibv_recv_wr* refused = nullptr;
        ibv_qp* qp = choose(qps_);
        if (qp == nullptr) return;
        const bool shared = qp->srq != nullptr && !input_.seldom();
        const int error =
            shared ? ibv_post_srq_recv(qp->srq, &request, &refused) : ibv_post_recv(qp, &request, &refused);
        require((error != 0) == (refused == &request), "a refused request is named");
    }

    void aim(ibv_send_wr& request, const ibv_qp* qp, unsigned opcode) {
        const ibv_sge remote = choose_sge();
        request.invalidate_rkey = remote.lkey;
        if (qp->qp_type == IBV_QPT_UD) {
            const ibv_qp* peer = choose(qps_);
            request.wr.ud = {handle_, (peer != nullptr ? peer : qp)->qp_num, input_.around(verbs_qkey)};
        } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            request.wr.atomic = {remote.addr, 1, 2, remote.lkey};
        } else {
            request.wr.rdma = {remote.addr, remote.lkey};
        }
        if (opcode != IBV_WR_BIND_MW) return;
        ibv_mw* window = choose(windows_);
        request.bind_mw = {window, window != nullptr ? ibv_inc_rkey(window->rkey) : 0, choose_binding()};
        buffers_.back().lkey = request.bind_mw.rkey;
    }

    void post_send() {
        ibv_qp* qp = choose(qps_);
        if (qp == nullptr) return;
        std::vector<ibv_sge> list = choose_list();
        const unsigned opcode = input_.below(16);
        const unsigned flags = input_.below(16) | (input_.seldom() ? WEFTDV_SEND_INVALIDATE_SINK : 0);
        weftdv_fastreg request{
            .wr = {.sg_list = list.data(), .num_sge = static_cast<int>(list.size()), .send_flags = flags}};
        set_raw(request.wr.opcode, opcode);
        aim(request.wr, qp, opcode);
        // Inline data and page lists are plain pointers, which a program must get right.
        static const std::array<std::byte, 128> inline_data{};
        for (ibv_sge& sge : list) {
            if ((flags & IBV_SEND_INLINE) != 0) sge = {address_of(inline_data.data()), sge.length % 128};
        }
        std::byte* start = arena_.slot(regions_.size() - 1).data();
        const std::array<void*, 2> pages{start + Arena::page_size, start};
        if (ibv_mr* region = regions_.back(); opcode == IBV_WR_DRIVER1 && region != nullptr) {
            weftdv_fastreg_init_dma(
                &request, region, region->lkey, choose_access(), input_.around<std::uint64_t>(0),
                input_.around<std::uint64_t>(Arena::slot_size), pages.data(), 2 - input_.below(3),
                input_.one_of<std::uint64_t>({Arena::page_size, 512, 0, 3}), input_.around<std::uint64_t>(0));
        }
        ibv_send_wr* refused = nullptr;
        const int error = ibv_post_send(qp, &request.wr, &refused);
        require((error != 0) == (refused == &request.wr), "a refused request is named");
    }

    void poll() {
        ibv_cq* cq = choose(cqs_);
        std::vector<ibv_wc> completions(input_.one_of({8, 1, 0}));
        for (int round = 0; cq != nullptr && round < 4; ++round)
            ibv_poll_cq(cq, static_cast<int>(completions.size()), completions.data());
    }

    OpenDevice& device_;
    Input& input_;
    Arena arena_;
    std::array<ibv_pd*, 2> pds_{};
    ibv_ah* handle_ = nullptr;
    std::array<ibv_cq*, 2> cqs_{};
    std::array<ibv_srq*, 1> srqs_{};
    std::array<ibv_qp*, object_count> qps_{};
    std::array<ibv_mw*, 2> windows_{};
    std::array<ibv_mr*, object_count> regions_{};
    std::array<ibv_sge, object_count + 1> buffers_{};  // Each region's whole range, then the last window's.
};

void run_verbs(Input& input) {
    static OpenDevice device;
    VerbsUser user{device, input};
    while (!input.empty()) user.step();
}

const Registration verbs{"verbs", run_verbs};

}  // namespace
}  // namespace weft::fuzz
