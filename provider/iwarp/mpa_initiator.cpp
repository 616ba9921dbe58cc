#include "provider/iwarp/mpa_initiator.hpp"

#include <algorithm>

#include "core/base/log.hpp"

namespace weft::provider::iwarp {
namespace {

// The wait for earlier initiators is bounded, because a server may answer no request until it has several.
constexpr std::chrono::seconds longest_wait_for_turn{1};

}  // namespace

MpaInitiator::MpaInitiator(Stack& stack, transport::Port& port, const Address& local, const Address& remote,
                           const transport::StreamOptions& options, mpa::ReadDepths wanted,
                           ByteView private_data, Done done)
    : stack_(stack),
      port_(port),
      local_(local),
      remote_(remote),
      options_(options),
      private_data_(private_data.begin(), private_data.end()),
      offer_{stack.settings.mpa, stack.depth_limits(), wanted, private_data_},
      done_(std::move(done)),
      timer_(stack.worker, [this] { on_timer(); }),
      line_(stack.lines.try_emplace(remote.to_string()).first),
      line_entry_(line_->second.insert(line_->second.end(), this)) {
    stack.settings.port_mapper.query == PortMapperQuery::first ? ask_mapper() : open_connection();
}

void MpaInitiator::ask_mapper() {
    timer_.stop();
    link_.reset();
    mapper_.emplace(stack_, local_, remote_, std::bind_front(&MpaInitiator::on_mapped, this));
}

void MpaInitiator::on_mapped(const Address& listener) {
    if (listener != remote_) {
        log::info("the port mapper of {} says that it listens on port {}", remote_.to_string(),
                  listener.port);
        remote_ = listener;
    } else if (stack_.settings.port_mapper.query == PortMapperQuery::when_refused) {
        return on_refused();
    }
    open_connection();
}

void MpaInitiator::open_connection() {
    phase_ = Phase::connecting;
    link_ = std::make_unique<Link>(static_cast<StreamEvents&>(*this));
    auto stream = port_.connect(remote_, options_, *link_);
    if (!stream) {
        refusal_ = stream.error();
        link_.reset();
        return timer_.start_soon();
    }
    link_->attach(std::move(*stream));
    timer_.start(stack_.settings.mpa.setup_timeout);  // RFC 5044 §7.1.2, rule 10
}

// Some programs race their server's rdma_listen, and cannot recover if they win: perftest -R does. weft gets
// to its SYN within microseconds, so it tries again for a while.
void MpaInitiator::on_refused() {
    using namespace std::chrono_literals;
    if (!mapper_ && stack_.settings.port_mapper.query != PortMapperQuery::never) return ask_mapper();
    const Duration left = offer_.settings.redial - paused_;
    if (left <= 0ms) return fail(std::errc::connection_refused, "nobody is listening there");
    const Duration pause = std::min(left, std::clamp<Duration>(paused_, 1ms, 100ms));
    paused_ += pause;
    phase_ = Phase::pausing;
    link_.reset();
    timer_.start(pause);
}

void MpaInitiator::on_timer() {
    if (phase_ == Phase::pausing) return open_connection();
    if (phase_ == Phase::awaiting_turn) return send_request();
    if (replied_) return finish(std::move(*replied_));
    if (!link_) return on_closed(refusal_);
    fail(std::errc::timed_out, fmt::format("{} within mpa.setup_timeout ({} ms)",
                                           phase_ == Phase::connecting ? "no TCP connection" : "no MPA reply",
                                           stack_.settings.mpa.setup_timeout.count()));
}

// Programs match their connections to one server by the order of the requests, as a card keeps it.
void MpaInitiator::on_connected() {
    if (!line_entry_ || line_->second.front() == this) return send_request();
    phase_ = Phase::awaiting_turn;
    timer_.start(longest_wait_for_turn);
}

void MpaInitiator::send_request() {
    if (phase_ == Phase::awaiting_turn) timer_.start(stack_.settings.mpa.setup_timeout);
    phase_ = Phase::awaiting_reply;
    link_->send(stack_.worker.batch(), mpa::make_request(offer_));
    // After a refusal, the server may have accepted later connections first, and would read theirs first.
    if (!mapper_ && paused_ == Duration{}) leave_line();
}

void MpaInitiator::leave_line() {
    if (!line_entry_) return;
    std::list<MpaInitiator*>& line = line_->second;
    line.erase(*line_entry_);
    line_entry_.reset();
    if (line.empty()) {
        stack_.lines.erase(line_);
    } else if (line.front()->phase_ == Phase::awaiting_turn) {
        line.front()->timer_.start_soon();
    }
}

void MpaInitiator::on_received(ByteView bytes) {
    phase_ = Phase::reading_reply;
    const auto reply = reader_.feed(bytes);
    if (reply && !*reply) return;
    const auto usable =
        reply.and_then([&](const auto& frame) { return mpa::check_revision(offer_.settings, *frame); });
    if (!usable) return fail(std::errc::protocol_error, mpa::describe(usable.error()));
    replied_ = Replied{std::make_unique<ParkedLink>(std::move(link_), bytes), **reply,
                       mpa::conclude(offer_, **reply)};
    const Duration settle = offer_.settings.settle;
    settle == Duration{} ? on_timer() : timer_.start(settle);
}

void MpaInitiator::on_closed(std::errc reason) {
    if (phase_ == Phase::connecting) {
        return reason == std::errc::connection_refused ? on_refused() : fail(reason, log::describe(reason));
    }
    // RFC 6581 §10: this is how a responder that knows only revision 1 answers revision 2.
    if (phase_ == Phase::awaiting_reply && offer_.settings.revision > 1) {
        log::info("{} closed the connection on an MPA revision 2 request; trying revision 1",
                  remote_.to_string());
        offer_.settings.revision = 1;
        link_->stream().abort();
        link_.reset();
        return open_connection();
    }
    fail(std::errc::connection_reset, "it closed the connection without an MPA reply");
}

void MpaInitiator::fail(std::errc reason, std::string_view explanation) {
    // Programs that wait for their server to start are refused many times, and say so themselves.
    const std::string peer = remote_.to_string();
    log::write(reason == std::errc::connection_refused ? log::Level::info : log::Level::warn,
               "cannot connect to {}: {}", fmt::make_format_args(peer, explanation));
    if (link_) link_->stream().abort();
    link_.reset();
    finish(failure(reason));
}

void MpaInitiator::finish(Result<Replied> result) {
    timer_.stop();
    const Done done = std::move(done_);
    done(std::move(result));
}

}  // namespace weft::provider::iwarp
