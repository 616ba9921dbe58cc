#include "provider/verbs/strict.hpp"

#include "core/base/dice.hpp"

namespace weft::provider::strict {
namespace {

constexpr std::array step_names{"post", "completion", "event"};
constexpr std::uint64_t shortest_delay_us = 20;
constexpr std::uint64_t longest_delay_us = 200;
constexpr Duration longest_arming = std::chrono::milliseconds{20};

}  // namespace

Duration next_delay(Step step) {
    static std::array<std::atomic<std::uint64_t>, step_names.size()> counts;
    const char* name = step_names.at(static_cast<std::size_t>(step));
    const std::uint64_t number = ++counts.at(static_cast<std::size_t>(step));
    const std::uint64_t delay =
        shortest_delay_us + roll_dice(Device::get().settings().fault.seed, name, number) %
                                (longest_delay_us - shortest_delay_us + 1);
    log::debug("strict: {} {} waits {} us", name, number, delay);
    return std::chrono::microseconds{delay};
}

// As on a card, the completions that came before the event can be polled by then.
void delay_event() {
    if (!is_on()) return;
    sys::sleep_for(next_delay(Step::event));
    (void)locked([](Device&) -> Result<> {
        for (Context* context : Context::all()) context->for_each<Cq>([](Cq& cq) { cq.queue.reveal(); });
        return {};
    });
}

// A completion that comes between an empty poll and the arming raises no event. So the arming waits for one.
void delay_arming(Cq& cq) {
    for (const Instant end = Clock::now() + longest_arming;; sys::sleep_for(std::chrono::microseconds{100})) {
        const auto waits = locked_on(*cq.worker, [&](Device&) -> Result<bool> {
            cq.worker->get().on_arm();
            cq.queue.reveal();
            return cq.was_found_empty && cq.queue.empty() && Clock::now() < end;
        });
        if (waits != true) return;
    }
}

}  // namespace weft::provider::strict
