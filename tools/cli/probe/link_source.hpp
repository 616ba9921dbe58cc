// Where connections to the peer come from: the probe makes them, or waits for them.
#pragma once

#include <memory>

#include "core/base/interface.hpp"
#include "core/settings/settings.hpp"
#include "mpa/negotiation.hpp"
#include "tools/cli/probe/link.hpp"

namespace weft::probe {

struct Timing {
    std::chrono::milliseconds connection{5'000};  // The life of one connection.
    std::chrono::milliseconds peer{30'000};       // The wait for the peer's program to start or restart.
    std::chrono::milliseconds settle{20};         // The pause between the peer's reply and our first FPDU.
};

class LinkSource : public Interface {
public:
    // Returns the probe's own role.
    [[nodiscard]] virtual mpa::Role role() const = 0;
    // Throws PeerGone. An initiator announces `mss`, unless that is 0.
    virtual Link next(int mss) = 0;
};

// When refused, this source asks the peer's port mapper.
std::unique_ptr<LinkSource> connect_to(const Address& remote, const Timing& timing);
// This source also answers port mapper queries, unless it is on loopback or their port is taken.
Result<std::unique_ptr<LinkSource>, std::string> listen_on(const Address& local, const Timing& timing);

}  // namespace weft::probe
