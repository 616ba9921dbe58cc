#include "provider/verbs/staging.hpp"

#include <endian.h>
#include <infiniband/weftdv.h>

#include "core/memory/atomics.hpp"

namespace weft::provider {
namespace {

class Stager {
public:
    Stager(Device& device, Qp& qp, const ibv_send_wr& posted)
        : device_(device), settings_(device.settings()), qp_(qp), queue_(qp.core.sends()), posted_(posted) {}

    Result<> run() {
        if (queue_.full()) return refuse_for_lack_of_room();
        SendRequest& request = queue_.stage();
        request.id = posted_.wr_id;
        request.signaled = qp_.signal_all || has(IBV_SEND_SIGNALED);
        request.solicited = has(IBV_SEND_SOLICITED);
        request.fenced = has(IBV_SEND_FENCE);
        if (has(WEFTDV_SEND_INVALIDATE_SINK) && posted_.opcode != IBV_WR_RDMA_READ) {
            return invalid("WEFTDV_SEND_INVALIDATE_SINK is only for a Read");
        }
        WEFT_TRY(fill(request));
        WEFT_TRY(qp_.driver->admit(posted_, request));
        queue_.advance();
        return {};
    }

private:
    [[nodiscard]] bool has(unsigned flag) const { return (posted_.send_flags & flag) != 0; }

    template <typename... Args>
    Result<> reject(std::errc code, log::Level level, fmt::format_string<Args...> format, Args&&... args) {
        if (log::enabled(level)) {
            const std::uint32_t number = qp_.core.number();
            const std::string reason = fmt::format(format, std::forward<Args>(args)...);
            log::write(level, "QP {} refused request {:#x}: {}",
                       fmt::make_format_args(number, posted_.wr_id, reason));
        }
        return failure(code);
    }

    template <typename... Args>
    Result<> invalid(fmt::format_string<Args...> format, Args&&... args) {
        return reject(std::errc::invalid_argument, log::Level::info, format, std::forward<Args>(args)...);
    }

    Result<> turned_off(const char* setting) {
        return reject(std::errc::not_supported, log::Level::warn, "the setting {} is off{}", setting,
                      under_profile(settings_));
    }

    Result<> refuse_for_lack_of_room() {
        Observer::tell([&](Observer& observer) { observer.on_send_queue_full(qp_.core); });
        const std::uint32_t depth = qp_.core.capacity().max_send_wr;
        if (qp_.has_explained_signaling || depth == 0 || !queue_.is_stuck()) {
            return reject(std::errc::not_enough_memory, log::Level::info, "its send queue of {} is full",
                          depth);
        }
        qp_.has_explained_signaling = true;
        return reject(
            std::errc::not_enough_memory, log::Level::warn,
            "all {0} requests in its send queue are unsignaled, and a slot is freed only when a later "
            "completion is polled: set IBV_SEND_SIGNALED on at least one request in every {0}",
            depth);
    }

    Result<> fill(SendRequest& request) {
        switch (posted_.opcode) {
            case IBV_WR_SEND: return take_data(request);
            case IBV_WR_SEND_WITH_IMM: return with_immediate(request);
            case IBV_WR_SEND_WITH_INV:
                request.invalidates = true;
                request.invalidate_key = Key{posted_.invalidate_rkey};
                return take_data(request);
            case IBV_WR_RDMA_WRITE: return take_data(aim(request, Operation::write));
            case IBV_WR_RDMA_WRITE_WITH_IMM: return with_immediate(aim(request, Operation::write));
            case IBV_WR_RDMA_READ: return fill_read(aim(request, Operation::read));
            case IBV_WR_ATOMIC_CMP_AND_SWP: return fill_atomic(request, Operation::compare_swap);
            case IBV_WR_ATOMIC_FETCH_AND_ADD: return fill_atomic(request, Operation::fetch_add);
            case IBV_WR_LOCAL_INV:
                request.operation = Operation::invalidate;
                request.invalidate_key = Key{posted_.invalidate_rkey};
                return {};
            case IBV_WR_BIND_MW: return fill_bind(request);
            case IBV_WR_DRIVER1:
                return fill_fast_register(request, reinterpret_cast<const weftdv_fastreg&>(posted_));
            case IBV_WR_ATOMIC_WRITE: return fill_atomic_write(aim(request, Operation::atomic_write));
            default: break;
        }
        constexpr int flush = 14;  // IBV_WR_FLUSH, which the headers of rdma-core 44 lack.
        const int opcode = posted_.opcode;
        if (opcode != IBV_WR_TSO && opcode != flush) return invalid("{} is not an opcode", opcode);
        return reject(std::errc::not_supported, log::Level::info, "opcode {} is not supported", opcode);
    }

    SendRequest& aim(SendRequest& request, Operation operation) const {
        request.operation = operation;
        request.remote_key = Key{posted_.wr.rdma.rkey};
        request.remote_iova = Iova{posted_.wr.rdma.remote_addr};
        return request;
    }

    Result<> with_immediate(SendRequest& request) {
        if (!settings_.immediate_data) return turned_off("immediate_data");
        request.has_immediate = true;
        request.immediate = be32toh(posted_.imm_data);
        return take_data(request);
    }

    Result<> take_data(SendRequest& request) {
        return has(IBV_SEND_INLINE) ? take_inline(request) : take_sges(request);
    }

    Result<std::span<const ibv_sge>> posted_sges() {
        const auto count = static_cast<std::uint32_t>(posted_.num_sge);
        if (count <= qp_.core.capacity().max_send_sge) return std::span{posted_.sg_list, count};
        return failure(invalid("num_sge is {}, but the QP was created for {}", posted_.num_sge,
                               qp_.core.capacity().max_send_sge)
                           .error());
    }

    // The addresses are plain pointers, and the lkeys mean nothing.
    Result<> take_inline(SendRequest& request) {
        const auto sges = posted_sges();
        if (!sges) return failure(sges.error());
        const MutableBytes storage = queue_.inline_storage();
        for (const ibv_sge& sge : *sges) {
            if (sge.length > storage.size() - request.length) {
                return invalid("its inline data exceeds the QP's max_inline_data of {}", storage.size());
            }
            copy_bytes(storage.subspan(request.length), {pointer_from(sge.addr), sge.length});
            request.length += sge.length;
        }
        request.inline_data = storage.first(request.length);
        return {};
    }

    Result<> take_sges(SendRequest& request) {
        const auto sges = posted_sges();
        if (!sges) return failure(sges.error());
        const std::span<Sge> storage = queue_.sge_storage().first(sges->size());
        std::uint64_t length = 0;
        for (std::size_t i = 0; i < storage.size(); ++i) {
            const ibv_sge& sge = (*sges)[i];
            storage[i] = {Iova{sge.addr}, sge.length, Key{sge.lkey}};
            length += sge.length;
        }
        if (length > max_message_size) return invalid("its {} bytes exceed the 2 GiB of a message", length);
        request.sges = storage;
        request.length = static_cast<std::uint32_t>(length);
        return {};
    }

    Result<> fill_read(SendRequest& request) {
        if (has(IBV_SEND_INLINE)) return invalid("a Read cannot be inline");
        WEFT_TRY(take_sges(request));
        if (request.sges.size() > settings_.max_read_sge) {
            return reject(std::errc::invalid_argument, log::Level::warn,
                          "max_read_sge is {}{}; {} were requested", settings_.max_read_sge,
                          under_profile(settings_), request.sges.size());
        }
        if (!has(WEFTDV_SEND_INVALIDATE_SINK)) return {};
        if (request.sges.size() != 1)
            return invalid("a Read that invalidates its sink needs exactly one SGE");
        request.invalidates = true;
        request.invalidate_key = request.sges[0].key;
        return {};
    }

    Result<> fill_atomic(SendRequest& request, Operation operation) {
        if (!settings_.atomics) return turned_off("atomics");
        if (has(IBV_SEND_INLINE)) return invalid("an atomic cannot be inline");
        WEFT_TRY(take_sges(request));
        // Cards fill the first eight bytes of a longer buffer.
        if (request.length < AtomicOperation::size)
            return invalid("an atomic needs 8 bytes, not {}", request.length);
        request.length = AtomicOperation::size;
        request.operation = operation;
        request.remote_key = Key{posted_.wr.atomic.rkey};
        request.remote_iova = Iova{posted_.wr.atomic.remote_addr};
        request.compare_or_add = posted_.wr.atomic.compare_add;
        request.swap = posted_.wr.atomic.swap;
        return {};
    }

    Result<> fill_atomic_write(SendRequest& request) {
        if (!settings_.atomics) return turned_off("atomics");
        WEFT_TRY(take_data(request));
        if (request.length == AtomicOperation::size) return {};
        return invalid("an atomic Write has 8 bytes, not {}", request.length);
    }

    Remap& begin_remap(SendRequest& request, Operation operation) {
        lock_shared_state();
        Remap& remap = queue_.remap_storage();
        request.operation = operation;
        request.remap = &remap;
        remap.watch.clear();  // The slot's last request may never have been carried out.
        return remap;
    }

    Result<> fill_bind(SendRequest& request) {
        const ibv_mw* window = posted_.bind_mw.mw;
        const ibv_mw_bind_info& info = posted_.bind_mw.bind_info;
        if (window == nullptr || (info.mr == nullptr && info.length != 0)) {
            return invalid("a bind needs a window and a region");
        }
        if (window->type == IBV_MW_TYPE_1 && !has(from_bind_verb)) {
            return invalid("a type 1 window is bound with ibv_bind_mw");
        }
        if ((info.mw_access_flags & ~(remote_access | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE)) != 0) {
            return invalid("mw_access_flags {:#x} has flags that a window cannot have", info.mw_access_flags);
        }
        Remap& remap = begin_remap(request, Operation::bind_window);
        // Only the low 8 bits are the application's to choose.
        remap.key = Key{window->handle << 8 | (posted_.bind_mw.rkey & 0xff)};
        remap.access = info.mw_access_flags;
        remap.iova = Iova{info.addr};
        remap.length = info.length;
        remap.parent = Key{info.mr != nullptr ? info.mr->lkey : 0};
        return {};
    }

    Result<> check_page_list(const weftdv_fastreg& given, std::uint32_t depth) {
        // A storage protocol that gets these wrong does so for every large transfer, so they are warnings.
        if (given.num_pages > depth) {
            return reject(
                std::errc::invalid_argument, log::Level::warn,
                "it lists {} pages, but its region was allocated for {}; see weftdv_max_transfer(3)",
                given.num_pages, depth);
        }
        if (!std::has_single_bit(given.page_size) || (given.page_size & settings_.page_sizes) == 0) {
            return reject(std::errc::invalid_argument, log::Level::warn,
                          "page_size {} is not among page_sizes {:#x}{}", given.page_size,
                          settings_.page_sizes, under_profile(settings_));
        }
        if (given.first_page_offset >= given.page_size) {
            return invalid("first_page_offset {} is beyond a page of {}", given.first_page_offset,
                           given.page_size);
        }
        if (given.num_pages == 0 ||
            given.length > bytes_in_pages(given.num_pages, given.page_size, given.first_page_offset)) {
            return invalid("{} pages do not hold {} bytes from offset {}", given.num_pages, given.length,
                           given.first_page_offset);
        }
        return {};
    }

    Result<> fill_fast_register(SendRequest& request, const weftdv_fastreg& given) {
        if (given.mr == nullptr || Mr::of(given.mr).entry.kind != Region::Kind::fast) {
            return invalid("a register request needs a region from weftdv_alloc_mr");
        }
        lock_shared_state();
        const Region& region = Mr::of(given.mr).entry;
        if (index_of(Key{given.key}) != index_of(region.key)) {
            return invalid("key {:#x} differs from the region's {:#x} above the low 8 bits", given.key,
                           number(region.key));
        }
        const Access access = given.access & ~IBV_ACCESS_OPTIONAL_RANGE;
        if ((access &
             ~(IBV_ACCESS_LOCAL_WRITE | remote_access | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED)) != 0 ||
            lacks_local_write(access)) {
            return invalid("access {:#x} has an unknown flag, or lacks the IBV_ACCESS_LOCAL_WRITE it needs",
                           access);
        }
        const Iova iova = iova_for(given.iova, access);
        if (wraps(iova, given.length))
            return invalid("{} bytes at iova {:#x} wrap around 2^64", given.length, given.iova);
        WEFT_TRY(check_page_list(given, region.max_pages));
        WEFT_TRY(check_limit(settings_, "max_mr_size", settings_.max_mr_size, given.length));

        Remap& remap = begin_remap(request, Operation::fast_register);
        remap.key = Key{given.key};
        remap.access = access;
        remap.iova = iova;
        remap.length = given.length;
        WEFT_TRY(take_pages(remap, given));
        given.mr->lkey = given.mr->rkey = given.key;
        return {};
    }

    Result<> take_pages(Remap& remap, const weftdv_fastreg& given) {
        PageList& list = remap.list;
        list.page_size = given.page_size;
        list.first_offset = given.first_page_offset;
        list.pages.clear();
        for (std::uint32_t i = 0; i < given.num_pages; ++i) {
            const std::uint64_t page = given.pages != nullptr
                                           ? address_of(given.pages[i])
                                           : address_of(given.first_page) + i * given.page_size;
            if (page % given.page_size != 0) {
                return invalid("page {} is at {:#x}, which is not a multiple of {}", i, page,
                               given.page_size);
            }
            list.pages.push_back(pointer_from(page));
        }
        // A peer could otherwise make the process touch a bad pointer.
        const auto mapped =
            device_.address_space().check(list, remap.length, (remap.access & any_change) != 0);
        if (!mapped) {
            return reject(mapped.error(), log::Level::warn,
                          "not all of its pages are mapped with access {:#x}", remap.access);
        }
        if (list.all_runs(remap.length, [&](MutableBytes run) { return remap.watch.add(run); })) return {};
        return reject(std::errc::not_enough_memory, log::Level::warn,
                      "there is no memory to record its pages");
    }

    Device& device_;
    const Settings& settings_;
    Qp& qp_;
    SendQueue& queue_;
    const ibv_send_wr& posted_;
};

}  // namespace

Result<> stage(Device& device, Qp& qp, const ibv_send_wr& posted) { return Stager{device, qp, posted}.run(); }

}  // namespace weft::provider
