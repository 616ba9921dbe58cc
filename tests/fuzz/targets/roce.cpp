// Two RoCE QPs with guarded memory. Between them, packets are lost, repeated, reordered, changed and made up,
// and get a right ICRC again.
#include <deque>

#include "roce/endpoint.hpp"
#include "roce/icrc.hpp"
#include "tests/fuzz/application.hpp"

namespace weft::fuzz {
namespace {

using roce::Service;

constexpr std::uint32_t qp_number = 17;
constexpr std::uint32_t qkey = 0x1111;

ibv_qp_attr choose_attributes(Input& input) {
    const std::uint32_t psn = input.one_of<std::uint32_t>({0, roce::mask_24 - 3});
    return {.path_mtu = input.one_of({IBV_MTU_1024, IBV_MTU_256, IBV_MTU_4096}),
            .qkey = qkey,
            .rq_psn = psn,
            .sq_psn = psn,
            .dest_qp_num = qp_number,
            .qp_access_flags = remote_access,
            .max_rd_atomic = input.one_of<std::uint8_t>({4, 1}),
            .max_dest_rd_atomic = input.one_of<std::uint8_t>({4, 1, 0}),
            .min_rnr_timer = 12,
            .port_num = 1,
            .timeout = input.one_of<std::uint8_t>({14, 0}),
            .retry_cnt = input.one_of<std::uint8_t>({7, 1}),
            .rnr_retry = input.one_of<std::uint8_t>({7, 1})};
}

class RoceSide {
public:
    RoceSide(Service service, const ibv_qp_attr& attributes, const Path& path, Instant& now)
        : endpoint_(application_.qp(), service, attributes_, attributes.path_mtu, application_.settings(),
                    counters_),
          destination_{path, qp_number, qkey},
          now_(now) {
        attributes_ = attributes;
        endpoint_.set_path(path);
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_to(state);
    }

    void step(Input& input, RoceSide& peer) {
        switch (input.below(10)) {
            case 0: post(input); break;
            case 1: application_.act_locally(input); break;
            case 2: transmit(peer); break;
            case 3:
                for (; !inbox_.empty(); inbox_.pop_front()) receive(inbox_.front());
                break;
            case 4:
            case 5: meddle(input); break;
            case 6: make_up(input); break;
            case 7: now_ += std::chrono::microseconds{input.below(256)}; break;
            case 8: pause_or_resume(); break;
            default:
                if (endpoint_.deadline() != never) now_ = std::max(now_, endpoint_.deadline());
        }
        if (endpoint_.deadline() <= now_) endpoint_.on_timer(now_);
        application_.withdraw_invalidated();
    }

private:
    void move_to(ibv_qp_state state) {
        application_.qp().set_state(state);
        endpoint_.on_modified();
    }

    void pause_or_resume() {
        const ibv_qp_state state = application_.qp().state();
        const ibv_qp_state next = state == IBV_QPS_RTS ? IBV_QPS_SQD : IBV_QPS_RTS;
        if (endpoint_.check_modify(attributes_, IBV_QP_STATE, next)) move_to(next);
    }

    void post(Input& input) {
        const SendRequest request = Application::choose_request(input);
        const Service service = endpoint_.service();
        if (service != Service::rc && (request.awaits_response() || request.invalidates)) return;
        if (service == Service::ud && request.operation != Operation::send) return;
        application_.post(request, input, service == Service::ud ? &destination_ : nullptr);
    }

    void transmit(RoceSide& peer) {
        if (endpoint_.has_output()) endpoint_.fill(batch, now_);
        for (const PacketBatch::GsoBatch& gso_batch : batch.gso_batches()) {
            for (std::size_t i = 0; i < gso_batch.length; ++i) {
                const ByteView packet = gso_batch.packet(i);
                require(roce::read_datagram({gso_batch.path}, packet).has_value(),
                        "all that we send is valid");
                if (peer.inbox_.size() < 256) peer.inbox_.emplace_back(packet.begin(), packet.end());
            }
        }
        batch.clear();
    }

    void meddle(Input& input) {
        if (inbox_.empty()) return;
        const auto chosen = inbox_.begin() + input.below(inbox_.size());
        Bytes datagram = *chosen;
        if (!input.flag()) inbox_.erase(chosen);
        const unsigned fate = input.below(5);
        if (fate == 1) return;
        if (fate == 2) input.damage(datagram, 48);
        receive(datagram, fate == 3, fate != 4);
    }

    void make_up(Input& input) {
        ibv_qp_attr current{};
        endpoint_.describe(current);
        const Sge target = application_.choose_buffer(input);
        roce::Packet packet{.service = input.seldom() ? Service::congestion : endpoint_.service(),
                            .opcode = static_cast<roce::Opcode>(input.below(32)),
                            .ack_request = input.flag(),
                            .destination_qp = qp_number,
                            .qkey = input.around(qkey),
                            .iova = target.iova,
                            .key = target.key,
                            .length = target.length,
                            .syndrome = {static_cast<roce::Syndrome::Type>(input.below(4)),
                                         static_cast<std::uint8_t>(input.below(32))},
                            .immediate_or_key = number(target.key)};
        packet.psn =
            roce::to_psn(input.around(packet.layout().is_response() ? current.sq_psn - 1 : current.rq_psn));
        const std::size_t size =
            input.flag() ? 0 : std::min(target.length, roce::bytes_of(attributes_.path_mtu));
        const std::size_t header_size = packet.layout().header_size();
        Bytes datagram(header_size + size + roce::padding_for(size) + roce::icrc_size);
        packet.emit(MutableBytes{datagram}.first(header_size), size);
        receive(datagram);
    }

    void receive(Bytes datagram, bool marked = false, bool resealed = true) {
        Arrival arrival{destination_.path.reversed()};
        if (marked) arrival.path.traffic_class |= Path::ecn_mask;
        if (resealed && datagram.size() >= roce::Packet::bth_size + roce::icrc_size)
            roce::write_icrc(arrival.path, 0, datagram);
        if (const auto received = roce::read_datagram(arrival, datagram))
            endpoint_.on_packet(*received, now_);
        application_.withdraw_invalidated();
    }

    static inline PacketBatch batch{50'000, 4791};
    Application application_{qp_number};
    roce::Counters counters_;
    ibv_qp_attr attributes_{};
    roce::Endpoint endpoint_;
    Destination destination_;
    Instant& now_;
    std::deque<Bytes> inbox_;
};

void run_roce(Input& input) {
    const Service service = input.one_of({Service::rc, Service::rc, Service::uc, Service::ud});
    const ibv_qp_attr attributes = choose_attributes(input);
    const std::string network = input.flag() ? "2001:db8::" : "192.0.2.";
    const Path path{Address::parse(network + "1").value(), Address::parse(network + "2").value()};
    Instant now;
    RoceSide a{service, attributes, path, now};
    RoceSide b{service, attributes, path.reversed(), now};
    while (!input.empty()) {
        const bool is_b = input.flag();
        (is_b ? b : a).step(input, is_b ? a : b);
    }
}

const Registration roce_transport{"roce", run_roce};

}  // namespace
}  // namespace weft::fuzz
