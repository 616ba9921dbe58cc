// Ties a message to earlier ones: a response to its request, a refusal to its cause, a repeat to its
// original.
#pragma once

#include "tools/cli/decode/model.hpp"
#include "tools/cli/decode/recent.hpp"

namespace weft::decode {

class Ties {
public:
    void open(const Connection& connection);
    void tie(Message& message);

private:
    using Sender = std::pair<std::uint64_t, std::size_t>;  // A connection's number, and an end.
    using Named = std::pair<Sender, Transfer::Name>;

    void tie_response(Message& message, const Sender& sender);

    // A cause that lies further back than this many messages is not found.
    static constexpr std::size_t reach = 16'384;

    Recent<Named, MessageId> sent_{reach};
    // Reads into one buffer await the same name, so their numbers keep them in order.
    Recent<std::pair<Named, std::uint64_t>, MessageId> awaited_{reach};
    Recent<Sender, MessageId> answering_{reach};
    Recent<std::uint64_t, bool> unexplained_{reach};  // RoCE connections with no set-up and no message yet.
};

}  // namespace weft::decode
