// The responder's part of the set-up: accepts TCP connections, and reads the MPA request of each.
#pragma once

#include <list>

#include "provider/iwarp/link.hpp"
#include "provider/iwarp/stack.hpp"

namespace weft::provider::iwarp {

class Listener final : public transport::ListenerEvents {
public:
    // Beyond this many connections that have yet to send their request, the oldest is dropped.
    static constexpr std::size_t max_half_open = 4096;

    using OnRequest = std::function<void(std::unique_ptr<Link>, mpa::SetupFrame)>;

    Listener(Stack& stack, OnRequest on_request) : stack_(stack), on_request_(std::move(on_request)) {}

    transport::StreamEvents* on_accepted(transport::Handle<transport::Stream> stream) override;

private:
    class PendingAccept final : public transport::StreamEvents {
    public:
        PendingAccept(Listener& listener, transport::Handle<transport::Stream> stream);

        void on_connected() override {}
        void on_received(ByteView bytes) override;
        void on_drained() override {}
        void on_closed(std::errc reason) override;

    private:
        friend class Listener;

        // This destroys the PendingAccept.
        void reject(std::string_view reason);

        Listener& listener_;
        std::list<PendingAccept>::iterator entry_;
        std::unique_ptr<Link> link_;
        mpa::SetupReader reader_{mpa::SetupFrame::Kind::request};
        Timer timer_;
    };

    Stack& stack_;
    OnRequest on_request_;
    std::list<PendingAccept> pending_;
};

}  // namespace weft::provider::iwarp
