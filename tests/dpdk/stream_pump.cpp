// Sends a file's bytes, repeated, over one stream of the DPDK transport, and checks that the peer does too.
// It exits as soon as the transport has taken the last byte.
//
// usage: stream_pump LIBRARIES listen|connect ADDRESS PORT FILE SEND_BYTES RECEIVE_BYTES
#include <fstream>
#include <iterator>
#include <vector>

#include "core/settings/setting_variables.hpp"
#include "transport/load_dpdk.hpp"

namespace weft::transport {
namespace {

class Pump : public StreamEvents, public ListenerEvents {
public:
    Pump(ByteView pattern, std::size_t to_send, std::size_t to_receive)
        : pattern_(pattern), to_send_(to_send), to_receive_(to_receive) {}

    [[nodiscard]] bool done() const { return open_ && sent_ == to_send_ && received_ >= to_receive_; }

    Handle<Stream> stream;
    std::string fault;

private:
    StreamEvents* on_accepted(Handle<Stream> accepted) override {
        stream = std::move(accepted);
        on_connected();
        return this;
    }
    void on_connected() override {
        open_ = true;
        log::info("pump: connected");
        on_drained();
    }
    void on_closed(std::errc reason) override {
        if (!done()) fault = fmt::format("closed after {} bytes: {}", received_, log::describe(reason));
    }

    void on_drained() override {
        while (sent_ < to_send_ && !stream->busy()) {
            for (batch_.clear(); batch_.has_room() && sent_ < to_send_; batch_.end_frame()) {
                const ByteView frame = pattern_at(sent_, std::min(stream->mss(), to_send_ - sent_));
                batch_.borrow(frame);
                sent_ += frame.size();
            }
            stream->send(batch_);
        }
    }

    void on_received(ByteView bytes) override {
        while (!bytes.empty()) {
            const ByteView expected = pattern_at(received_, bytes.size());
            if (std::memcmp(expected.data(), bytes.data(), expected.size()) != 0) {
                fault = fmt::format("wrong bytes after {}", received_);
            }
            received_ += expected.size();
            bytes = bytes.subspan(expected.size());
        }
    }

    [[nodiscard]] ByteView pattern_at(std::size_t offset, std::size_t limit) const {
        const ByteView rest = pattern_.subspan(offset % pattern_.size());
        return rest.first(std::min(limit, rest.size()));
    }

    ByteView pattern_;
    std::size_t to_send_;
    std::size_t to_receive_;
    std::size_t sent_ = 0;
    std::size_t received_ = 0;
    bool open_ = false;
    FrameBatch batch_;
};

Result<void, std::string> run(const std::vector<std::string>& words) {
    const auto settings = settings_from(current_environment());
    if (!settings) return failure(settings.error());
    log::set_level(settings->log);
    const auto opened = open_dpdk(*settings, words.at(0));
    if (!opened) return failure(opened.error());
    Transport& transport = **opened;

    const bool listens = words.at(1) == "listen";
    const Address address = Address::parse(words.at(2), std::stoi(words.at(3))).value();
    std::ifstream file{words.at(4), std::ios::binary};
    const std::string pattern{std::istreambuf_iterator<char>{file}, {}};
    Pump pump{std::as_bytes(std::span{pattern}), std::stoull(words.at(5)), std::stoull(words.at(6))};

    const auto port = transport.bind(listens ? address : Address{.family = Address::Family::ipv4}, {});
    const Result<> started = port.and_then([&](const Handle<Port>& bound) {
        if (listens) return bound->listen(1, {}, pump);
        return bound->connect(address, {}, pump).map([&](Handle<Stream> made) {
            pump.stream = std::move(made);
        });
    });
    if (!started) return failure(log::describe(started.error()));

    for (transport.dispatch(); !pump.done() && pump.fault.empty(); transport.dispatch()) transport.wait();
    transport.finish(std::chrono::seconds{10});
    if (!pump.fault.empty()) return failure(pump.fault);
    return {};
}

}  // namespace
}  // namespace weft::transport

int main(int count, char** words) {
    const auto outcome = weft::transport::run({words + 1, words + count});
    if (!outcome) weft::log::error("pump: {}", outcome.error());
    return outcome ? 0 : 1;
}
