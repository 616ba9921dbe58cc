#include "provider/iwarp/port_mapper.hpp"

#include "core/base/random.hpp"

namespace weft::provider::iwarp {
namespace {

constexpr std::chrono::seconds claim_interval{1};

// Returns null if the port cannot be bound.
transport::Handle<transport::DatagramPort> bind_datagram(Stack& stack, const Address& local,
                                                         transport::DatagramEvents& events) {
    auto port = stack.worker.transport().and_then(
        [&](transport::Transport* transport) { return transport->bind_datagram(local, events); });
    return port ? std::move(*port) : nullptr;
}

}  // namespace

MapperClient::MapperClient(Stack& stack, const Address& local, const Address& remote, Done done)
    : query_(local, remote, sys::random()),  // Only a host that saw the question can answer it.
      done_(std::move(done)),
      port_(bind_datagram(stack, local.with_port(0), *this)),
      timer_(stack.worker, [this] { proceed(query_.on_time(Clock::now())); }) {
    if (!port_) query_.on_unreachable();
    timer_.start_soon();
}

void MapperClient::on_datagram(const Address& from, ByteView bytes) {
    proceed(query_.on_datagram(from, bytes));
}

void MapperClient::on_unreachable() {
    query_.on_unreachable();
    proceed(std::nullopt);
}

void MapperClient::proceed(const std::optional<mpa::MapperMessage>& message) {
    if (message && !port_->send(query_.mapper(), message->emit())) query_.on_unreachable();
    if (!query_.done()) return timer_.start_at(std::max(query_.deadline(), Instant{}));
    timer_.stop();
    port_.reset();
    const Done done = std::move(done_);
    const Address listener = query_.listener();
    done(listener);
}

MapperServer::MapperServer(Stack& stack, const Address& listener)
    : stack_(stack),
      listener_(stack.listeners.insert(stack.listeners.end(), listener)),
      retry_(stack.worker, [this] { claim_port(); }) {
    claim_port();
}

MapperServer::~MapperServer() { stack_.listeners.erase(listener_); }

void MapperServer::claim_port() {
    port_ = bind_datagram(stack_, listener_->with_port(mpa::port_mapper_port), *this);
    if (!port_) retry_.start(claim_interval);
}

void MapperServer::on_datagram(const Address& from, ByteView bytes) {
    const auto request = mpa::MapperMessage::parse(bytes);
    if (!request || request->type != mpa::MapperMessage::Type::request) return;
    const bool listening = std::ranges::any_of(stack_.listeners, [&](const Address& each) {
        return each.port == request->listener.port &&
               (each.is_wildcard() || each.unmapped().ip == request->listener.ip);
    });
    // An initiator asks again each second, so an answer that is lost need not be repeated.
    (void)port_->send(from, answer_to(*request, listening).emit());
}

}  // namespace weft::provider::iwarp
