#include "provider/iwarp/listener.hpp"

#include "core/base/log.hpp"
#include "provider/engine/oom_reserve.hpp"

namespace weft::provider::iwarp {
namespace {

void complain(const Address& peer, std::string_view reason) {
    log::warn("turned away {}: {}", peer.to_string(), reason);
}

}  // namespace

transport::StreamEvents* Listener::on_accepted(transport::Handle<transport::Stream> stream) {
    if (!replenish_oom_reserve()) {
        complain(stream->remote(), "this process is out of memory");
        stream->abort();
        return nullptr;
    }
    if (pending_.size() == max_half_open)
        pending_.front().reject("too many connections have sent no MPA request");
    PendingAccept& accepted = pending_.emplace_back(*this, std::move(stream));
    accepted.entry_ = std::prev(pending_.end());
    return accepted.link_.get();
}

Listener::PendingAccept::PendingAccept(Listener& listener, transport::Handle<transport::Stream> stream)
    : listener_(listener),
      link_(std::make_unique<Link>(static_cast<StreamEvents&>(*this))),
      timer_(listener.stack_.worker, [this] { reject("no MPA request came within mpa.setup_timeout"); }) {
    link_->attach(std::move(stream));
    timer_.start(listener.stack_.settings.mpa.setup_timeout);  // RFC 5044 §7.1.2, rules 8 and 10
}

void Listener::PendingAccept::on_received(ByteView bytes) {
    auto request = reader_.feed(bytes);
    if (request && !*request) return;
    const auto usable = request.and_then(
        [&](const auto& frame) { return mpa::check_revision(listener_.stack_.settings.mpa, *frame); });
    if (!usable) return reject(mpa::describe(usable.error()));
    if (!bytes.empty()) return reject("it sent more before our MPA reply (RFC 5044 §7.1.2, rule 3)");
    listener_.on_request_(std::move(link_), std::move(**request));
    listener_.pending_.erase(entry_);
}

// Port scans and health checks connect and leave.
void Listener::PendingAccept::on_closed(std::errc /*reason*/) { listener_.pending_.erase(entry_); }

// The connection is reset, because that makes a Chelsio initiator try again with revision 1.
void Listener::PendingAccept::reject(std::string_view reason) {
    complain(link_->stream().remote(), reason);
    link_->stream().abort();
    listener_.pending_.erase(entry_);
}

}  // namespace weft::provider::iwarp
