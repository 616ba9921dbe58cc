// Decides which messages, registrations and completions a fault strikes, and fails the last two.
#pragma once

#include <set>

#include "provider/engine/worker.hpp"
#include "provider/trace/tracer.hpp"

namespace weft::provider::fault {

// What is to happen to one message.
struct Fate {
    bool drop = false;
    bool delay = false;
    bool corrupt = false;
    bool cut = false;
    std::uint64_t dice = 0;

    // The flipped bit lies in the first bytes, which are in the first packet however the message is cut.
    struct Bit {
        std::size_t index;
        std::byte mask;
    };
    [[nodiscard]] Bit bit_within(std::size_t size) const {
        return {dice / 8 % std::min<std::size_t>(size, 64), std::byte{1} << dice % 8};
    }
};

class Injector final : public Observer {
public:
    Injector(const Settings& settings, Worker& worker, const tracing::QpDirectory& qps,
             tracing::Tracer* tracer)
        : settings_(settings), worker_(worker), qps_(qps), tracer_(tracer), failing_(worker, [this] {
              fail_qps();
          }) {}

    [[nodiscard]] const Settings& settings() const { return settings_; }
    [[nodiscard]] Worker& worker() const { return worker_; }
    [[nodiscard]] const tracing::QpDirectory& qps() const { return qps_; }
    [[nodiscard]] tracing::Tracer* tracer() const { return tracer_; }  // It may be null.

    // Until this call, the wrappers pass everything on untouched.
    void take_messages() { takes_messages_ = true; }
    [[nodiscard]] bool takes_messages() const { return takes_messages_; }
    // Makes the numbers of a fault that has just been set count from the next occasion.
    void count_from_now(FaultSettings& faults, std::string_view key) const;

    // Counts a message that is about to leave for the first time.
    Fate next_message();

    // What a RoCE QP has sent since it was last reset.
    struct Flow {
        // The state of one direction: the requests, or the responses.
        struct Half {
            std::optional<roce::Psn> next;  // Earlier PSNs are being sent again.
            bool cut_after_message = false;
        };
        Half requests;
        Half responses;
        bool is_cut = false;
    };
    Flow& flow_of(std::uint32_t qp_number) { return flows_[qp_number]; }
    [[nodiscard]] bool is_cut(std::uint32_t qp_number) const;

    void after_fork_in_child() { messages_ = registrations_ = completions_ = 0; }

private:
    void on_destroying(ObjectKind kind, Interface& object, bool abandoned) override;
    void on_state_changed(QueuePair& qp, ibv_qp_state before) override;
    void on_querying(QueuePair& qp, ibv_qp_state& state) override;
    Result<> on_registering() override;
    void on_completing(QueuePair& qp, const SendRequest* request, ibv_wc_status& status) override;

    [[nodiscard]] std::uint64_t roll(std::string_view purpose, std::uint64_t number) const;
    bool strikes(const Occasions& occasions, std::string_view kind, std::string_view victim,
                 std::uint64_t number);
    void fail_qps();

    const Settings& settings_;
    Worker& worker_;
    const tracing::QpDirectory& qps_;
    tracing::Tracer* tracer_;
    bool takes_messages_ = false;
    std::uint64_t messages_ = 0;
    std::uint64_t registrations_ = 0;
    std::uint64_t completions_ = 0;
    std::unordered_map<std::uint32_t, Flow> flows_;
    std::set<std::uint32_t> qps_to_fail_;  // QPs with a failed completion, which have yet to enter ERR.
    Timer failing_;
};

}  // namespace weft::provider::fault
