// Base classes that wrap a transport, for tracing, faults and links. Each passes every call and event on.
#pragma once

#include "transport/roce_port.hpp"

namespace weft::transport {

class StreamWrapper : public Stream, public StreamEvents {
public:
    void attach(Handle<Stream> inner) { inner_ = std::move(inner); }
    void set_events(StreamEvents& events) { events_ = &events; }
    [[nodiscard]] Stream& inner() const { return *inner_; }
    // A listener is about to be given the stream.
    virtual void on_accepted() {}

    void settle() override { inner_->settle(); }
    void send(const FrameBatch& frames) override { inner_->send(frames); }
    [[nodiscard]] bool busy() const override { return inner_->busy(); }
    [[nodiscard]] bool holds_unsent() const override { return inner_->holds_unsent(); }
    void shutdown() override { inner_->shutdown(); }
    void abort() override { inner_->abort(); }
    [[nodiscard]] std::size_t mss() const override { return inner_->mss(); }
    [[nodiscard]] Address local() const override { return inner_->local(); }
    [[nodiscard]] Address remote() const override { return inner_->remote(); }
    [[nodiscard]] std::uint64_t retransmissions() const override { return inner_->retransmissions(); }
    [[nodiscard]] DataPath path() const override { return inner_->path(); }
    [[nodiscard]] bool needs_crc() const override { return inner_->needs_crc(); }
    void release() override { delete this; }

    void on_connected() override { events_->on_connected(); }
    void on_received(ByteView bytes) override { events_->on_received(bytes); }
    void on_drained() override { events_->on_drained(); }
    void on_closed(std::errc reason) override { events_->on_closed(reason); }

protected:
    Handle<Stream> take_inner() { return std::move(inner_); }

private:
    Handle<Stream> inner_;
    StreamEvents* events_ = nullptr;
};

class RocePortWrapper : public RocePort, public RoceEvents {
public:
    explicit RocePortWrapper(RoceEvents& events) : events_(events) {}
    void attach(Handle<RocePort> inner) { inner_ = std::move(inner); }

    [[nodiscard]] std::uint8_t slot() const override { return inner_->slot(); }
    [[nodiscard]] std::uint16_t udp_port() const override { return inner_->udp_port(); }
    bool open_flow(std::uint16_t port) override { return inner_->open_flow(port); }
    [[nodiscard]] std::uint16_t source_port() const override { return inner_->source_port(); }
    [[nodiscard]] std::optional<std::uint16_t> source_port_of(std::uint8_t slot) const override {
        return inner_->source_port_of(slot);
    }
    [[nodiscard]] bool supports_gso() const override { return inner_->supports_gso(); }
    Result<std::uint32_t> mtu_to(const Address& remote) override { return inner_->mtu_to(remote); }
    Route route_to(const Path& path, std::uint32_t peer_qp) override {
        return inner_->route_to(path, peer_qp);
    }
    void review_routes() override { inner_->review_routes(); }
    std::size_t send(const PacketBatch& batch) override { return inner_->send(batch); }
    std::size_t resume() override { return inner_->resume(); }
    [[nodiscard]] Room room() const override { return inner_->room(); }
    std::size_t drain(Instant deadline) override { return inner_->drain(deadline); }
    Intake own_intake() override { return inner_->own_intake(); }
    Intake intake_of(std::uint32_t peer_qp) override { return inner_->intake_of(peer_qp); }
    [[nodiscard]] bool can_see_peer(const Path& path) const override { return inner_->can_see_peer(path); }
    void set_receiving(std::uint32_t qp_number, bool receiving) override {
        inner_->set_receiving(qp_number, receiving);
    }
    void set_answering(bool answering) override { inner_->set_answering(answering); }
    Result<Handle<Resource>> join(const Address& group, std::span<const std::uint32_t> interfaces) override {
        return inner_->join(group, interfaces);
    }
    void probe(const Path& path) override { inner_->probe(path); }
    bool claim(const Names& names) override { return inner_->claim(names); }
    void unclaim(const Names& names) override { inner_->unclaim(names); }
    bool pass_on(std::uint64_t name, const Arrival& arrival, ByteView bytes) override {
        return inner_->pass_on(name, arrival, bytes);
    }
    void release() override { delete this; }

    void on_packet(const Arrival& arrival, ByteView bytes) override { events_.on_packet(arrival, bytes); }
    void on_burst_end() override { events_.on_burst_end(); }
    void on_port_closed(const Address& port) override { events_.on_port_closed(port); }
    void on_process_ended() override { events_.on_process_ended(); }
    void on_room() override { events_.on_room(); }

private:
    Handle<RocePort> inner_;
    RoceEvents& events_;
};

class TransportWrapper : public Transport {
public:
    explicit TransportWrapper(std::unique_ptr<Transport> inner) : inner_(std::move(inner)) {}

    virtual std::unique_ptr<StreamWrapper> make_stream() = 0;
    virtual std::unique_ptr<RocePortWrapper> make_roce_port(RoceEvents& events) = 0;

    Result<Address> source_for(const Address& remote) override { return inner_->source_for(remote); }
    Result<bool> find_neighbour(const Address& source, const Address& remote) override {
        return inner_->find_neighbour(source, remote);
    }
    Result<Handle<Port>> bind(const Address& local, const StreamOptions& options) override;
    Result<Handle<DatagramPort>> bind_datagram(const Address& local, DatagramEvents& events) override {
        return inner_->bind_datagram(local, events);
    }
    Result<Handle<RocePort>> bind_roce(const RoceSettings& settings, RoceEvents& events) override;
    Result<std::uint8_t> reserve_roce_slot(const RoceSettings& settings) override {
        return inner_->reserve_roce_slot(settings);
    }
    void cancel_roce_reservation() override { inner_->cancel_roce_reservation(); }

    bool poll() override { return inner_->poll(); }
    bool dispatch() override { return inner_->dispatch(); }
    void wait() override { inner_->wait(); }
    void wake_at(Instant deadline) override { inner_->wake_at(deadline); }
    void postpone_wake(Instant deadline) override { inner_->postpone_wake(deadline); }
    void set_owner(Owner owner) override { inner_->set_owner(owner); }
    [[nodiscard]] int descriptor() const override { return inner_->descriptor(); }
    void adopt(Stream& stream) override { inner_->adopt(static_cast<StreamWrapper&>(stream).inner()); }
    void absorb(Transport& other) override { inner_->absorb(*static_cast<TransportWrapper&>(other).inner_); }
    void count(NamedCounts& counts) const override { inner_->count(counts); }
    [[nodiscard]] std::uint64_t undelivered() const override { return inner_->undelivered(); }
    void finish(Duration timeout) override { inner_->finish(timeout); }
    void abandon() override { inner_->abandon(); }

private:
    std::unique_ptr<Transport> inner_;
};

}  // namespace weft::transport
