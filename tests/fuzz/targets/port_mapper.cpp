// The iWARP port mapper: any datagrams, to a listener and to a query that is under way.
#include "mpa/port_mapper.hpp"

#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

using mpa::MapperMessage;

void serve(ByteView datagram, bool listening) {
    const auto message = MapperMessage::parse(datagram);
    if (!message) return;
    const MapperMessage answer = mpa::answer_to(*message, listening);
    const Bytes bytes = answer.emit();
    require(bytes.size() <= datagram.size(), "an answer is no longer than its question");
    require(MapperMessage::parse(bytes) == answer, "an answer is read as it was written");
}

void run_port_mapper(Input& input) {
    const Address listener =
        Address::parse(input.flag() ? "2001:db8::2" : "192.0.2.2").value().with_port(7174);
    mpa::MapperQuery query{listener.with_port(40'000), listener, 1};
    Instant now;
    Bytes request = query.on_time(now).value().emit();
    int requests = 1;
    while (!input.empty()) {
        now += std::chrono::milliseconds{input.below(256)};
        requests += query.on_time(now) ? 1 : 0;
        require(query.deadline() > now, "a deadline lies ahead");
        Bytes datagram = input.flag() ? input.bytes(input.below(80)) : request;
        input.damage(datagram, datagram.size());
        serve(datagram, input.flag());
        if (input.seldom()) query.on_unreachable();
        query.on_datagram(listener.with_port(input.around(query.mapper().port)), datagram);
        require(query.listener().same_host(listener) && query.listener().port != 0,
                "a mapper can change only the port");
    }
    require(requests <= mpa::MapperQuery::attempts, "a query gives up");
}

const Registration port_mapper{"port_mapper", run_port_mapper};

}  // namespace
}  // namespace weft::fuzz
