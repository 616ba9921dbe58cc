// The iWARP port mapper's client and server, which run its protocol over a transport's UDP ports.
#pragma once

#include "mpa/port_mapper.hpp"
#include "provider/iwarp/stack.hpp"
#include "transport/transport.hpp"

namespace weft::provider::iwarp {

class MapperClient final : public transport::DatagramEvents {
public:
    // The callback gets the address to connect to, which is `remote` unless its mapper says otherwise. It is
    // called once, and never from the constructor. It may destroy the client.
    using Done = std::function<void(const Address&)>;

    MapperClient(Stack& stack, const Address& local, const Address& remote, Done done);

    void on_datagram(const Address& from, ByteView bytes) override;
    void on_unreachable() override;

private:
    void proceed(const std::optional<mpa::MapperMessage>& message);

    mpa::MapperQuery query_;
    Done done_;
    transport::Handle<transport::DatagramPort> port_;
    Timer timer_;
};

// A Chelsio initiator waits 10 s for an answer before it tries the port that it was given.
//
// One socket on an address has the mapper's port, and it knows only its own process's listeners. It rejects
// questions about any other, which sends the initiator to the unmapped port at once, as is right.
class MapperServer final : public transport::DatagramEvents {
public:
    MapperServer(Stack& stack, const Address& listener);
    ~MapperServer() override;

    void on_datagram(const Address& from, ByteView bytes) override;

private:
    void claim_port();

    Stack& stack_;
    std::list<Address>::iterator listener_;
    transport::Handle<transport::DatagramPort> port_;
    Timer retry_;
};

}  // namespace weft::provider::iwarp
