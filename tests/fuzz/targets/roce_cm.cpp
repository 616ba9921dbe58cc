// Two connection managers, whose users make any call at any time, over a network that loses, repeats and
// changes their messages.
#include <list>
#include <utility>

#include "roce/cm_manager.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

namespace cm = roce::cm;

// An observer is freed on release, so ASan sees any later event.
struct CmObserver final : cm::Observer {
    void on_answer(const cm::Message& /*message*/) override {
        require(!quiet, "nothing follows the last event");
    }
    void on_established() override { require(!std::exchange(established, true), "it is established once"); }
    void on_no_answer() override { require(!quiet, "nothing follows the last event"); }
    void on_disconnected() override {
        require(!std::exchange(disconnected, true), "it is disconnected once");
    }
    void on_quiet() override { require(disconnected && !std::exchange(quiet, true), "quiet follows, once"); }

    cm::Id id{};
    bool established = false;
    bool disconnected = false;
    bool quiet = false;
};

class CmSide final : cm::Owner {
public:
    CmSide(std::uint8_t number, const Path& path, Input& input, Instant& now)
        : manager_({.guid = number, .id_prefix = number, .patience = std::chrono::seconds{10}}, *this),
          path_(path),
          input_(input),
          now_(now) {}

    void step(CmSide& peer) {
        switch (input_.below(6)) {
            case 0: connect(); break;
            case 1: call(); break;
            case 2:
            case 3: receive_from(peer); break;
            case 4: now_ += std::chrono::milliseconds{input_.below(256)}; break;
            default:
                if (manager_.deadline() != never) now_ = std::max(now_, manager_.deadline());
        }
        if (manager_.deadline() <= now_) manager_.on_timer(now_);
    }

    void finish() {
        manager_.release_all(now_);
        users_.clear();
        for (const Instant end = now_ + std::chrono::hours{1}; manager_.deadline() < end;)
            manager_.on_timer(now_ = std::max(now_, manager_.deadline()));
        require(manager_.exchange_count() == 0, "every released exchange is forgotten in the end");
    }

private:
    Admission on_request(cm::Id id, const cm::Message& message, const Path& /*path*/) override {
        (void)cm::IpHeader::parse(message.private_data());
        const unsigned choice = input_.below(8);
        if (choice == 7) return {};
        if (choice == 6)
            return {.refusal = input_.one_of({cm::Reason::invalid_service_id, cm::Reason::consumer})};
        users_.emplace_back().id = id;
        return {&users_.back()};
    }

    void transmit(const Path& /*path*/, const cm::Mad& mad) override {
        require(cm::Message::parse(mad).has_value(), "all that we send is valid");
        if (sent_.size() < 64) sent_.push_back(mad);
    }

    void connect() {
        cm::Message message{.type = input_.one_of({cm::Type::request, cm::Type::lookup_request}),
                            .service_id = cm::service_id(0x106, 7174),
                            .qp_number = 17};
        cm::IpHeader{path_.source, path_.destination}.emit(message.private_storage);
        CmObserver& user = users_.emplace_back();
        user.id = manager_.connect(path_, message, user, now_);
    }

    void call() {
        if (users_.empty()) return;
        const auto user = std::next(users_.begin(), input_.below(users_.size()));
        switch (input_.below(5)) {
            case 0: manager_.accept(user->id, {.qp_number = 17}, now_); break;
            case 1: manager_.confirm(user->id); break;
            case 2: manager_.disconnect(user->id, now_); break;
            case 3: manager_.reject(user->id, input_.take(input_.below(8)), now_); break;
            default: manager_.release(user->id, now_); users_.erase(user);
        }
    }

    void receive_from(CmSide& peer) {
        if (peer.sent_.empty()) return;
        const auto chosen = peer.sent_.begin() + input_.below(peer.sent_.size());
        Bytes mad{chosen->begin(), chosen->end()};
        if (!input_.flag()) peer.sent_.erase(chosen);
        const unsigned fate = input_.below(5);
        if (fate == 1) return;
        if (fate == 2) store_be(mad, 16, static_cast<std::uint16_t>(0x10 + input_.below(10)));
        if (fate == 2 || fate == 3) input_.damage(mad, mad.size());
        Path arrival = path_.reversed();
        if (input_.seldom()) arrival.source = arrival.destination;
        if (const auto message = cm::Message::parse(mad)) manager_.on_message(arrival, *message, now_);
    }

    std::list<CmObserver> users_;
    cm::Manager manager_;
    Path path_;
    Input& input_;
    Instant& now_;
    std::vector<cm::Mad> sent_;
};

void run_roce_cm(Input& input) {
    const std::string network = input.flag() ? "2001:db8::" : "192.0.2.";
    const Path path{Address::parse(network + "1").value(), Address::parse(network + "2").value()};
    Instant now;
    CmSide a{1, path, input, now};
    CmSide b{2, path.reversed(), input, now};
    while (!input.empty()) {
        const bool is_b = input.flag();
        (is_b ? b : a).step(is_b ? a : b);
    }
    a.finish();
    b.finish();
}

const Registration roce_cm{"roce_cm", run_roce_cm};

}  // namespace
}  // namespace weft::fuzz
