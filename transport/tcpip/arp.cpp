// The neighbour cache and the exchange that fills it.
#include "transport/tcpip/arp.hpp"

#include <utility>

namespace weft::tcpip {
namespace {

using namespace std::chrono_literals;

// RFC 1122 §2.3.2.1: at most one request a second, and no entry trusted for long.
constexpr Duration request_interval = 1s;
constexpr Duration entry_lifetime = 60s;
constexpr unsigned max_requests = 8;
constexpr Duration prompt_answer = 250ms;

}  // namespace

std::optional<Mac> Arp::resolve(Ip neighbour, Instant now) {
    const auto found = neighbours_.find(neighbour);
    const bool known = found != neighbours_.end();
    Neighbour& entry = known ? found->second : add(neighbour);
    // An old entry stays in use while we ask again.
    if (!known || (entry.mac && now >= entry.ask_at)) {
        ask(neighbour);
        entry.ask_at = now + request_interval;
        entry.requests = 1;
        if (!entry.mac) deadline_ = std::min(deadline_, entry.ask_at);
    }
    return entry.mac;
}

void Arp::ask_all() {
    for (const auto& [ip, entry] : neighbours_) {
        if (entry.mac) ask(ip);  // The others have been asked already.
        awaits_reply_ = true;
    }
}

void Arp::hold_replies(bool holds) {
    holds_replies_ = holds;
    if (holds || !owed_reply_) return;
    const auto found = neighbours_.find(*std::exchange(owed_reply_, std::nullopt));
    if (found == neighbours_.end()) return;
    if (const auto& [ip, entry] = *found; entry.mac)
        send(*entry.mac, {ArpMessage::reply, config_.mac, config_.address, *entry.mac, ip});
}

void Arp::hold(Ip neighbour, const Packet& packet) {
    if (held_.size() == max_held_frames) held_.erase(held_.begin());
    std::vector<std::byte> bytes(packet.size());
    copy_bytes(bytes, packet.headers);
    packet.payload.copy_to(MutableBytes{bytes}.subspan(packet.headers.size()));
    held_.push_back({neighbour, std::move(bytes)});
}

bool Arp::is_worth_waiting_for(Ip neighbour, Instant now) const {
    if (held_.size() < max_held_frames) return false;
    const auto found = neighbours_.find(neighbour);
    if (found == neighbours_.end()) return false;
    const Neighbour& entry = found->second;
    return !entry.mac && entry.requests == 1 && now < entry.ask_at - request_interval + prompt_answer;
}

void Arp::receive(ByteView bytes, Instant now) {
    const auto message = ArpMessage::parse(bytes);
    if (!message || message->sender == config_.address) return;
    if ((message->sender_mac[0] & std::byte{1}) != std::byte{0}) return;  // No host has a group address.

    // RFC 826: refresh an entry from any message, but make one only for a host that speaks to us.
    const bool for_us = message->target == config_.address;
    const auto found = neighbours_.find(message->sender);
    if (found == neighbours_.end() && !for_us) return;
    Neighbour& entry = found != neighbours_.end() ? found->second : add(message->sender);
    const bool was_known = entry.mac.has_value();
    entry = {.mac = message->sender_mac, .ask_at = now + entry_lifetime};
    if (for_us && message->operation == ArpMessage::reply) awaits_reply_ = false;

    if (for_us && message->operation == ArpMessage::request && holds_replies_ && was_known) {
        owed_reply_ = message->sender;
    } else if (for_us && message->operation == ArpMessage::request) {
        send(message->sender_mac,
             {ArpMessage::reply, config_.mac, config_.address, message->sender_mac, message->sender});
    }
    release_frames(message->sender, message->sender_mac);
}

std::vector<Ip> Arp::advance(Instant now) {
    std::vector<Ip> silent;
    if (now < deadline_) return silent;
    deadline_ = never;
    for (auto& [ip, entry] : neighbours_) {
        if (entry.mac) continue;
        if (now >= entry.ask_at) {
            if (entry.requests++ == max_requests) {
                silent.push_back(ip);
                continue;
            }
            ask(ip);
            entry.ask_at = now + request_interval;
        }
        deadline_ = std::min(deadline_, entry.ask_at);
    }
    for (const Ip ip : silent) forget(ip);
    return silent;
}

Arp::Neighbour& Arp::add(Ip ip) {
    if (neighbours_.size() == max_neighbours) {
        const auto ask_at = [](const auto& entry) { return entry.second.ask_at; };
        forget(std::ranges::min_element(neighbours_, {}, ask_at)->first);
    }
    return neighbours_[ip];
}

void Arp::forget(Ip ip) {
    neighbours_.erase(ip);
    std::erase_if(held_, [ip](const HeldFrame& frame) { return frame.neighbour == ip; });
}

void Arp::release_frames(Ip neighbour, const Mac& mac) {
    for (HeldFrame& frame : held_) {
        if (frame.neighbour != neighbour) continue;
        copy_bytes(frame.bytes, mac);
        link_.send({.headers = frame.bytes});
    }
    std::erase_if(held_, [neighbour](const HeldFrame& frame) { return frame.neighbour == neighbour; });
}

void Arp::ask(Ip target) {
    send(broadcast_mac, {ArpMessage::request, config_.mac, config_.address, {}, target});
}

void Arp::send(const Mac& to, const ArpMessage& message) {
    std::array<std::byte, EthernetHeader::size + ArpMessage::size> frame{};
    EthernetHeader{to, config_.mac, EthernetHeader::arp}.emit(frame);
    message.emit(MutableBytes{frame}.subspan(EthernetHeader::size));
    link_.send({.headers = frame});
}

}  // namespace weft::tcpip
