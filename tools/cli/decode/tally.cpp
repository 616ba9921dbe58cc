#include "tools/cli/decode/tally.hpp"

#include <algorithm>

namespace weft::decode {
namespace {

Duration to_three_digits(Duration time) {
    Duration::rep unit = 1;
    while (time.count() / unit >= 1000) unit *= 10;
    return Duration{(time.count() + unit / 2) / unit * unit};
}

// Of an even count, this is the lower of the two in the middle.
Duration median_of(const std::map<Duration, std::uint64_t>& times, std::uint64_t count) {
    std::uint64_t passed = 0;
    for (const auto& [time, often] : times) {
        passed += often;
        if (2 * passed >= count) return time;
    }
    return {};
}

}  // namespace

auto Tally::account_of(const Connection& connection) -> Account& {
    if (Account* account = accounts_.find(connection.number)) return *account;
    if (accounts_.size() == most_accounts) sink_.on_summary(close_oldest());
    return accounts_.put(connection.number, {.summary = {.connection = connection}});
}

void Tally::add(const Message& message) {
    Summary& summary = account_of(message.connection).summary;
    summary.shows_retransmissions |= message.is_in_capture || message.connection.protocol == Protocol::roce;
    const Transfer& transfer = message.transfer;
    if (transfer.went_back || transfer.is_duplicate) ++summary.sides.at(message.sender).retransmissions;
    if (!transfer.operation) return;
    follow_request(message);
    if (transfer.is_duplicate) return;
    Summary::Side& asker = summary.sides.at(transfer.is_response ? 1 - message.sender : message.sender);
    Summary::Traffic& traffic = asker.traffic.at(static_cast<std::size_t>(*transfer.operation));
    traffic.bytes += message.payload_size;
    if (transfer.is_last && !transfer.is_response) ++traffic.operations;
}

void Tally::follow_request(const Message& message) {
    Request* request = posted_.find(message.request);
    if (request != nullptr && !request->wire) {
        *request = {request->post, message.stamp, message.connection.number, message.sender};
        add_time(*request, Stage::post_to_wire, request->post, message.stamp);
    }
    if (request != nullptr && message.transfer.is_last) arriving_.put(message.stamp.frame, *request);
}

void Tally::add(const Event& event) {
    if (event.op == "post-send") posted_.put(event.request, {event.stamp});
    if (event.op != "completion" || event["status"] != "success") return;
    if (event["op"] == "recv") {
        if (const Request* request = arriving_.find(event.cause))
            add_time(*request, Stage::wire_to_peer, *request->wire, event.stamp);
        return arriving_.erase(event.cause);
    }
    // A request that stays in the device, such as a fast registration, has no way to time.
    if (const Request* request = posted_.find(event.request); request != nullptr && request->wire) {
        add_time(*request, Stage::wire_to_completion, *request->wire, event.stamp);
        add_time(*request, Stage::post_to_completion, request->post, event.stamp);
    }
    posted_.erase(event.request);
}

void Tally::add_retransmission(const Party& party) {
    Summary& summary = account_of(party.connection).summary;
    summary.shows_retransmissions = true;
    ++summary.sides.at(party.end).retransmissions;
}

void Tally::add_time(const Request& request, Stage stage, const Stamp& from, const Stamp& to) {
    Account* account = accounts_.find(request.connection);
    if (account == nullptr) return;
    // Within one file its own clock is exact, however it was moved to suit the others.
    const Duration moved = from.frame.file == to.frame.file ? to.shift - from.shift : Duration{0};
    const Duration time = std::max(to.time - from.time - moved, Duration{0});

    const auto index = static_cast<std::size_t>(stage);
    Summary::Times& times = account->summary.sides.at(request.end).times.at(index);
    ++times.count;
    times.worst = std::max(times.worst, time);
    if (++account->times.at(request.end).at(index)[to_three_digits(time)] == 1) ++times_;
    // One account cannot reach the limit, so the one in use stays.
    while (times_ > most_times) sink_.on_summary(close_oldest());
}

Summary Tally::close_oldest() {
    Account account = accounts_.take_oldest().second;
    for (const std::size_t end : {0, 1}) {
        for (std::size_t stage = 0; stage < stage_names.size(); ++stage) {
            const auto& seen = account.times.at(end).at(stage);
            Summary::Times& times = account.summary.sides.at(end).times.at(stage);
            times.median = std::min(median_of(seen, times.count), times.worst);
            times_ -= seen.size();
        }
    }
    return account.summary;
}

void Tally::finish() {
    std::map<std::uint64_t, Summary> in_order;
    while (accounts_.size() != 0) {
        const Summary summary = close_oldest();
        in_order.emplace(summary.connection.number, summary);
    }
    for (const auto& [number, summary] : in_order) sink_.on_summary(summary);
}

}  // namespace weft::decode
