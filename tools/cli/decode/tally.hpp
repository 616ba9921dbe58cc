// Adds up each connection's traffic, and times its requests, for the summaries.
#pragma once

#include "tools/cli/decode/model.hpp"
#include "tools/cli/decode/recent.hpp"

namespace weft::decode {

class Tally {
public:
    explicit Tally(Sink& sink) : sink_(sink) {}

    void add(const Message& message);
    void add(const Event& event);
    void add_retransmission(const Party& party);
    void finish();

private:
    struct Account {
        Summary summary;
        // For each end and stage, how often each time was seen. They are rounded, so that few differ.
        std::array<std::array<std::map<Duration, std::uint64_t>, stage_names.size()>, 2> times;
    };
    // A send request that is under way.
    struct Request {
        Stamp post;
        std::optional<Stamp> wire;
        std::uint64_t connection = 0;
        std::size_t end = 0;
    };

    Account& account_of(const Connection& connection);
    void follow_request(const Message& message);
    void add_time(const Request& request, Stage stage, const Stamp& from, const Stamp& to);
    Summary close_oldest();

    static constexpr std::size_t most_accounts = 16'384;
    static constexpr std::size_t most_times = 262'144;
    static constexpr std::size_t most_requests = 32'768;

    Sink& sink_;
    Recent<std::uint64_t, Account> accounts_;
    std::size_t times_ = 0;                             // The entries of all the accounts' maps.
    Recent<FrameId, Request> posted_{most_requests};    // By the frame of the post.
    Recent<FrameId, Request> arriving_{most_requests};  // By the frame of the last message.
};

}  // namespace weft::decode
