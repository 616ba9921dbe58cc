#include "tests/fuzz/application.hpp"

namespace weft::fuzz {
namespace {

constexpr PdId own_pd{1};
constexpr std::uint32_t depth = 16;
constexpr std::uint32_t max_sge = 3;
constexpr Access all_rights = any_change | remote_access;
constexpr std::size_t margin = 64;  // The space between a region and the ends of its slot.
constexpr std::size_t region_size = Arena::slot_size - 2 * margin;

Sge whole_of(const Region& region) {
    return {region.iova, static_cast<std::uint32_t>(region.length), region.key};
}

}  // namespace

Application::Application(std::uint32_t qp_number)
    : cq_(4 * depth, *this),
      qp_({.number = qp_number,
           .identity = {own_pd, QpId{1}},
           .capacity = {depth, depth, max_sge, max_sge},
           .send_cq = &cq_,
           .receive_cq = &cq_},
          memory_, *this) {
    add_ordinary(open, own_pd, all_rights);
    add_ordinary(read_only, own_pd, IBV_ACCESS_REMOTE_READ);
    add_ordinary(passing, own_pd, all_rights);
    add_ordinary(foreign, PdId{2}, all_rights);
    arena_.revoke(foreign);
    add_window();
    add_fast();
    for (std::size_t role = 0; role < regions_.size(); ++role)
        wholes_.at(role) = whole_of(*regions_.at(role));
}

Application::~Application() {
    qp_.set_state(IBV_QPS_ERR);
    qp_.flush();
    poll();
    require(std::ranges::count(completed_, false) == 0, "every request completes");
}

// The region that comes and goes ends at the very last iova.
void Application::add_ordinary(Role role, PdId pd, Access access) {
    const MutableBytes range = arena_.grant(role, margin, region_size, (access & any_change) != 0);
    const Iova iova{role == passing ? -region_size : margin};
    regions_.at(role) = memory_.add_region({pd, range.data(), range.size(), iova, access}).value();
}

// The window's parent is the whole slot, which no request names.
void Application::add_window() {
    const Access parent_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
    const Region* parent =
        memory_.add_region({own_pd, arena_.slot(window).data(), Arena::slot_size, Iova{0}, parent_access})
            .value();
    Region* region = regions_[window] = memory_.add_window(own_pd, Region::Kind::window_type2).value();
    arena_.grant(window, margin, region_size, true);
    const Remap remap{.key = region->key,
                      .access = remote_access,
                      .iova = Iova{margin},
                      .length = region_size,
                      .parent = parent->key};
    require(memory_.bind_window(remap, qp_.identity()).has_value(), "the window binds");
}

void Application::add_fast() {
    Region* region = regions_[fast] = memory_.add_fast_region(own_pd, 2).value();
    std::byte* pages = arena_.slot(fast).data();
    arena_.grant(fast, margin, region_size, true);
    const Remap remap{.key = region->key,
                      .access = all_rights,
                      .iova = Iova{margin},
                      .length = region_size,
                      .list = {{pages, pages + Arena::page_size}, Arena::page_size, margin}};
    require(memory_.fast_register(remap, qp_.identity()).has_value(), "the fast region registers");
}

Sge Application::choose_buffer(Input& input) {
    const Sge whole = wholes_.at(input.one_of({open, open, open, fast, passing, window, read_only, foreign}));
    const std::uint32_t length =
        input.around(input.one_of<std::uint32_t>({8, 0, 61, 300, 1024, 2500, whole.length}));
    const std::uint64_t offset = input.around<std::uint64_t>(input.flag() ? whole.length - length : 0);
    return {whole.iova + offset, std::min<std::uint32_t>(length, max_message_size / max_sge),
            Key{input.seldom() ? number(whole.key) ^ 1 : number(whole.key)}};
}

SendRequest Application::choose_request(Input& input) {
    const unsigned flags = input.below(256);
    SendRequest request{
        .operation = input.one_of({Operation::send, Operation::write, Operation::read,
                                   Operation::compare_swap, Operation::fetch_add, Operation::atomic_write}),
        .solicited = (flags & 1) != 0,
        .fenced = (flags & 2) != 0,
        .compare_or_add = flags};
    request.has_immediate = (flags & 4) != 0 && request.operation <= Operation::write;
    request.invalidates = (flags & 12) == 8 && request.operation == Operation::send;
    return request;
}

void Application::post(SendRequest request, Input& input, const Destination* destination) {
    SendQueue& queue = qp_.sends();
    if (queue.full()) return;
    const Sge remote = choose_buffer(input);
    request.remote_key = request.invalidate_key = remote.key;
    request.remote_iova = remote.iova;
    const bool is_word = request.operation > Operation::read;
    const bool has_list = request.operation <= Operation::write;
    const std::span sges = queue.sge_storage().first(request.is_local() ? 0
                                                     : has_list         ? 1 + input.below(max_sge)
                                                                        : 1);
    for (Sge& sge : sges) {
        sge = choose_buffer(input);
        if (is_word) sge.length = 8;
        request.length += sge.length;
    }
    request.sges = sges;
    request.signaled = true;
    request.id = completed_.size();
    completed_.push_back(false);
    if (destination != nullptr) request.destination = &(queue.destination_storage() = *destination);
    queue.stage() = request;
    queue.advance();
    queue.commit();
    if (qp_.state() == IBV_QPS_ERR) qp_.flush();
}

void Application::post_receive(Input& input) {
    std::array<ibv_sge, max_sge> list{};
    const int count = 1 + static_cast<int>(input.below(max_sge));
    for (ibv_sge& entry : std::span{list}.first(count)) {
        const Sge sge = choose_buffer(input);
        entry = {number(sge.iova), sge.length, number(sge.key)};
    }
    poll();
    if (!qp_.receives().post({.wr_id = completed_.size(), .sg_list = list.data(), .num_sge = count})) return;
    completed_.push_back(false);
    if (qp_.state() == IBV_QPS_ERR) qp_.flush();
}

void Application::poll() {
    while (!cq_.empty()) {
        const std::uint64_t id = cq_.pop().wc.wr_id;
        require(id < completed_.size() && !completed_[id], "no request completes twice");
        completed_[id] = true;
    }
}

void Application::act_locally(Input& input) {
    const unsigned choice = input.below(8);
    if (choice < 5) return post_receive(input);
    if (choice == 5) return poll();
    if (choice == 6) return post({.operation = Operation::invalidate}, input);
    if (regions_[passing] == nullptr) return;
    require(memory_.remove(*std::exchange(regions_[passing], nullptr)).has_value(),
            "a region can be removed");
    arena_.revoke(passing);
}

void Application::withdraw_invalidated() {
    for (const Role role : {window, fast}) {
        if (!regions_.at(role)->valid) arena_.revoke(role);
    }
}

}  // namespace weft::fuzz
