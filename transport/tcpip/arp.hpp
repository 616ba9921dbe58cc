// Finds the Ethernet addresses of neighbours (RFC 826, RFC 1122 §2.3.2).
#pragma once

#include <map>
#include <vector>

#include "transport/tcpip/headers.hpp"

namespace weft::tcpip {

class Arp {
public:
    static constexpr std::size_t max_neighbours = 1024;
    static constexpr std::size_t max_held_frames = 256;

    Arp(const Config& config, Link& link) : config_(config), link_(link) {}

    // Asks the network if the address is unknown or old.
    std::optional<Mac> resolve(Ip neighbour, Instant now);
    // Keeps a packet until `neighbour`, which `resolve` did not know, answers.
    void hold(Ip neighbour, const Packet& packet);
    // Whether `hold` would push out an earlier packet, although the answer may be about to come.
    [[nodiscard]] bool is_worth_waiting_for(Ip neighbour, Instant now) const;
    // RFC 5227 §2.3: corrects the caches of those who knew an earlier owner of our address.
    void announce() { ask(config_.address); }
    // Asks every known neighbour. On a link that keeps order, a reply shows that earlier frames were read.
    void ask_all();
    [[nodiscard]] bool awaits_reply() const { return awaits_reply_; }
    // For a link with one neighbour. Once it is known, its requests are answered only when the hold ends.
    void hold_replies(bool holds);

    void receive(ByteView bytes, Instant now);
    // Repeats requests. Returns the neighbours that it has given up on.
    std::vector<Ip> advance(Instant now);
    [[nodiscard]] Instant deadline() const { return deadline_; }

private:
    struct Neighbour {
        std::optional<Mac> mac;
        Instant ask_at;
        unsigned requests = 0;
    };
    struct HeldFrame {
        Ip neighbour;
        std::vector<std::byte> bytes;
    };

    Neighbour& add(Ip ip);
    void forget(Ip ip);
    void release_frames(Ip neighbour, const Mac& mac);
    void ask(Ip target);
    void send(const Mac& to, const ArpMessage& message);

    const Config& config_;
    Link& link_;
    std::map<Ip, Neighbour> neighbours_;
    std::vector<HeldFrame> held_;
    Instant deadline_ = never;
    bool awaits_reply_ = false;
    bool holds_replies_ = false;
    std::optional<Ip> owed_reply_;
};

}  // namespace weft::tcpip
