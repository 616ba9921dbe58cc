#include "tools/cli/decode/ties.hpp"

#include "tools/cli/decode/rules.hpp"

namespace weft::decode {

void Ties::open(const Connection& connection) {
    if (connection.protocol == Protocol::roce && !connection.roles_known)
        unexplained_.put(connection.number, true);
}

void Ties::tie(Message& message) {
    const Sender sender{message.connection.number, message.sender};
    const Sender peer{message.connection.number, 1 - message.sender};
    const MessageId id{message.number, message.stamp.frame};
    Transfer& transfer = message.transfer;

    if (unexplained_.find(message.connection.number) != nullptr) {
        unexplained_.erase(message.connection.number);
        message.findings.push_back(rules::no_setup.finding(
            "the ends are called A and B because no set-up was seen: it came earlier, or was done by hand"));
    }
    if (const MessageId* cause = transfer.accuses ? sent_.find({peer, *transfer.accuses}) : nullptr) {
        for (Finding& finding : message.findings) {
            if (finding.culprit == peer.second) finding.about = *cause;
        }
    }
    if (!transfer.name) return;
    if (MessageId* earlier = sent_.find({sender, *transfer.name})) {
        // iWARP names a place in a buffer, which may well be written again.
        transfer.is_duplicate = message.connection.protocol == Protocol::roce;
        *earlier = id;
    } else {
        sent_.put({sender, *transfer.name}, id);
    }
    if (transfer.awaits) awaited_.put({{peer, *transfer.awaits}, id.number}, id);
    if (transfer.is_response) tie_response(message, sender);
}

void Ties::tie_response(Message& message, const Sender& sender) {
    const Transfer& transfer = message.transfer;
    const Named name{sender, *transfer.name};
    if (const MessageId* begun = transfer.may_continue ? answering_.find(sender) : nullptr) {
        message.answers = *begun;
    } else if (const MessageId* oldest = awaited_.find_between({name, 0}, {name, UINT64_MAX}, 1,
                                                               [](const auto&) { return true; })) {
        message.answers = *oldest;
        awaited_.erase({name, message.answers->number});
    }
    if (message.answers && !transfer.is_last) {
        answering_.put(sender, *message.answers);
    } else {
        answering_.erase(sender);
    }
}

}  // namespace weft::decode
