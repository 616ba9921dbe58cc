// A TCP stream whose events go to its current owner, which changes as a connection is set up.
#pragma once

#include "mpa/setup_frame.hpp"
#include "transport/transport.hpp"

namespace weft::provider::iwarp {

class Link final : public transport::StreamEvents {
public:
    explicit Link(transport::StreamEvents& owner) : owner_(&owner) {}

    void attach(transport::Handle<transport::Stream> stream) { stream_ = std::move(stream); }
    void pass_to(transport::StreamEvents& owner) { owner_ = &owner; }
    [[nodiscard]] transport::Stream& stream() const { return *stream_; }

    // The frame goes alone in one write, because Chelsio aborts a connection if it has trailing bytes.
    void send(FrameBatch& batch, const mpa::SetupFrame& frame) { send_frame(batch, frame.emit()); }

    void send_frame(FrameBatch& batch, ByteView frame) {
        batch.clear();
        batch.copy(frame);
        batch.end_frame();
        stream_->send(batch);
    }

    // The owner may destroy the link in any of these.
    void on_connected() override { owner_->on_connected(); }
    void on_received(ByteView bytes) override { owner_->on_received(bytes); }
    void on_drained() override { owner_->on_drained(); }
    void on_closed(std::errc reason) override { owner_->on_closed(reason); }

private:
    transport::StreamEvents* owner_;
    transport::Handle<transport::Stream> stream_;
};

// Holds a link while the application decides what to do with it, and remembers what happens meanwhile.
class ParkedLink final : public transport::StreamEvents {
public:
    // `early` is what has already come after the peer's set-up frame.
    ParkedLink(std::unique_ptr<Link> link, ByteView early) : link_(std::move(link)) {
        link_->pass_to(*this);
        on_received(early);
    }

    [[nodiscard]] Link& link() const { return *link_; }
    std::unique_ptr<Link> take() { return std::move(link_); }
    [[nodiscard]] ByteView early_bytes() const { return early_; }
    [[nodiscard]] const std::optional<std::errc>& closed() const { return closed_; }

    void on_connected() override {}
    void on_drained() override {}
    void on_closed(std::errc reason) override { closed_ = reason; }
    void on_received(ByteView bytes) override {
        if (early_.size() + bytes.size() <= max_early_bytes) {
            early_.insert(early_.end(), bytes.begin(), bytes.end());
        } else {
            link_->stream().abort();
            closed_ = std::errc::no_buffer_space;
        }
    }

private:
    // RFC 5044 §7.1.2 allows no early bytes at all, but some responders do send first.
    static constexpr std::size_t max_early_bytes = FrameBatch::max_frame_size;

    std::unique_ptr<Link> link_;
    std::vector<std::byte> early_;
    std::optional<std::errc> closed_;
};

}  // namespace weft::provider::iwarp
