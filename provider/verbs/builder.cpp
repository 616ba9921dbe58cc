#include "provider/verbs/builder.hpp"

#include "provider/verbs/objects.hpp"

namespace weft::provider {
namespace {

Builder& builder_of(ibv_qp_ex* qp) { return *Qp::of(qp).builder; }

ibv_send_wr& add_rdma(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t rkey, std::uint64_t address) {
    ibv_send_wr& request = builder_of(qp).add(opcode);
    request.wr.rdma = {address, rkey};
    return request;
}

void install_operations(ibv_qp_ex& calls) {
    using std::uint32_t;
    using std::uint64_t;
    calls.wr_send = [](ibv_qp_ex* qp) { builder_of(qp).add(IBV_WR_SEND); };
    calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 data) {
        builder_of(qp).add(IBV_WR_SEND_WITH_IMM).imm_data = data;
    };
    calls.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) {
        builder_of(qp).add(IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
    };
    calls.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) {
        builder_of(qp).add(IBV_WR_LOCAL_INV).invalidate_rkey = key;
    };
    calls.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t at) {
        add_rdma(qp, IBV_WR_RDMA_READ, key, at);
    };
    calls.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t at) {
        add_rdma(qp, IBV_WR_RDMA_WRITE, key, at);
    };
    calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t at, __be32 data) {
        add_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, at).imm_data = data;
    };
    calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t at, uint64_t compare, uint64_t swap) {
        builder_of(qp).add(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {at, compare, swap, key};
    };
    calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t at, uint64_t add) {
        builder_of(qp).add(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {at, add, 0, key};
    };
    calls.wr_atomic_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t at, const void* word) {
        add_rdma(qp, IBV_WR_ATOMIC_WRITE, key, at);
        builder_of(qp).set_inline(std::array{ibv_data_buf{const_cast<void*>(word), sizeof(uint64_t)}});
    };
    calls.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* info) {
        builder_of(qp).add(IBV_WR_BIND_MW).bind_mw = {window, key, *info};
    };
    // These two are refused when the list is posted.
    calls.wr_send_tso = [](ibv_qp_ex* qp, void*, std::uint16_t, std::uint16_t) {
        builder_of(qp).add(IBV_WR_TSO);
    };
    calls.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t) { builder_of(qp).current().opcode = IBV_WR_TSO; };
}

void install_setters(ibv_qp_ex& calls) {
    calls.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, std::uint32_t number, std::uint32_t qkey) {
        builder_of(qp).current().wr.ud = {ah, number, qkey};
    };
    calls.wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, std::uint32_t length) {
        builder_of(qp).set_sges(std::array{ibv_sge{address, length, key}});
    };
    calls.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* list) {
        builder_of(qp).set_sges({list, count});
    };
    calls.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, std::size_t length) {
        builder_of(qp).set_inline(std::array{ibv_data_buf{address, length}});
    };
    calls.wr_set_inline_data_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* list) {
        builder_of(qp).set_inline({list, count});
    };
}

}  // namespace

std::unique_ptr<Builder> Builder::install(Qp& qp) {
    install_operations(qp);
    install_setters(qp);
    qp.wr_start = [](ibv_qp_ex* self) { builder_of(self).start(); };
    qp.wr_complete = [](ibv_qp_ex* self) { return builder_of(self).complete(); };
    qp.wr_abort = [](ibv_qp_ex* self) { builder_of(self).abort(); };
    abi::mark_extended(qp);
    return std::make_unique<Builder>(qp);
}

// These calls return nothing, so their first error waits for `complete`.
template <typename Grow>
bool Builder::try_to(Grow grow) {
    if (error_ == 0) error_ = error_number(without_exceptions([&](Device&) -> Result<> { return grow(); }));
    return error_ == 0;
}

void Builder::start() {
    building_.lock();
    error_ = 0;
    requests_.clear();
    sges_.clear();
    inline_data_.clear();
}

ibv_send_wr& Builder::add(ibv_wr_opcode opcode) {
    try_to([&] {
        // In this API, the data setter makes a request inline, and the flag does not.
        requests_.push_back(
            {.wr_id = qp_.wr_id, .opcode = opcode, .send_flags = qp_.wr_flags & ~IBV_SEND_INLINE});
        return Result<>{};
    });
    return current();
}

ibv_send_wr& Builder::current() {
    if (error_ == 0 && requests_.empty()) error_ = EINVAL;
    return error_ == 0 ? requests_.back() : discarded_;
}

void Builder::set_sges(std::span<const ibv_sge> sges) {
    ibv_send_wr& request = current();
    try_to([&]() -> Result<> {
        if (request.num_sge != 0 || sges.size() > qp_.core.capacity().max_send_sge) {
            return refuse_quietly(std::errc::invalid_argument,
                                  "QP {}: a request takes its data once, in at most {} SGEs; {} were given",
                                  qp_.core.number(), qp_.core.capacity().max_send_sge,
                                  request.num_sge + sges.size());
        }
        sges_.insert(sges_.end(), sges.begin(), sges.end());
        request.num_sge = static_cast<int>(sges.size());
        return {};
    });
}

// The application may reuse its buffers at once. The copy's SGE holds an offset until the list is complete.
void Builder::set_inline(std::span<const ibv_data_buf> buffers) {
    const std::size_t start = inline_data_.size();
    const std::size_t limit = qp_.core.capacity().max_inline_data;
    try_to([&]() -> Result<> {
        for (const ibv_data_buf& buffer : buffers) {
            if (buffer.length > limit - (inline_data_.size() - start)) {
                return refuse_quietly(std::errc::invalid_argument,
                                      "QP {}: inline data exceeds its max_inline_data of {}",
                                      qp_.core.number(), limit);
            }
            const ByteView bytes{static_cast<const std::byte*>(buffer.addr), buffer.length};
            inline_data_.insert(inline_data_.end(), bytes.begin(), bytes.end());
        }
        return {};
    });
    set_sges(std::array{ibv_sge{start, static_cast<std::uint32_t>(inline_data_.size() - start), 0}});
    current().send_flags |= IBV_SEND_INLINE;
}

int Builder::complete() {
    const std::lock_guard building{building_, std::adopt_lock};
    if (error_ != 0 || requests_.empty()) return error_;
    ibv_sge* sges = sges_.data();
    for (ibv_send_wr& request : requests_) {
        request.next = &request == &requests_.back() ? nullptr : &request + 1;
        request.sg_list = std::exchange(sges, sges + request.num_sge);
        if ((request.send_flags & IBV_SEND_INLINE) != 0)
            request.sg_list->addr += address_of(inline_data_.data());
    }
    return post_requests(qp_, requests_.data(), nullptr, true);
}

}  // namespace weft::provider
