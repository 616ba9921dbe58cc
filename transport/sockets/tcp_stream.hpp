// A stream over one of the kernel's TCP sockets.
#pragma once

#include <netinet/tcp.h>

#include "transport/sockets/reactor.hpp"
#include "transport/transport.hpp"

namespace weft::transport::sockets {

class TcpStream final : public Stream, public Socket {
public:
    enum class State : std::uint8_t { connecting, open, lingering, closed };

    TcpStream(Reactor& reactor, sys::Descriptor descriptor, State state, const Address& remote,
              const StreamOptions& options);

    void set_events(StreamEvents& events) { events_ = &events; }

    void send(const FrameBatch& frames) override;
    [[nodiscard]] bool busy() const override { return backlog_ != nullptr || error_ != std::errc{}; }
    void shutdown() override;
    void abort() override;
    [[nodiscard]] std::size_t mss() const override { return mss_; }
    [[nodiscard]] Address local() const override { return local_; }
    [[nodiscard]] Address remote() const override { return remote_; }
    [[nodiscard]] std::uint64_t retransmissions() const override;
    void release() override;

private:
    [[nodiscard]] Events interest() const override;
    bool service(Events ready) override;
    [[nodiscard]] bool is_byte_stream() const override { return (interest() & readable) != 0; }
    bool on_read(const Result<ByteView>& bytes) override;
    [[nodiscard]] std::uint64_t undelivered() const override;
    void on_deadline() override;

    bool finish_connecting();
    bool receive();
    bool send_more();
    bool flush_backlog();
    std::size_t write(std::span<const ByteView> pieces, int flags);
    void keep_rest(const FrameBatch& frames, std::size_t written);
    void fail(std::errc reason);
    void end(std::errc reason);
    void reset();
    void linger();
    void read_mss();
    [[nodiscard]] tcp_info info() const;
    [[nodiscard]] std::size_t queued(unsigned long request) const;

    State state_;
    StreamEvents* events_ = nullptr;
    Address local_;
    Address remote_;
    bool segment_per_frame_;
    bool is_shut_down_ = false;
    bool peer_closed_ = false;
    std::errc error_{};  // A write's error is reported after whatever can still be read.
    std::size_t mss_ = 536;
    std::size_t sent_since_mss_read_ = 0;

    std::unique_ptr<Backlog> backlog_;
    std::size_t backlog_sent_ = 0;
    std::vector<std::uint32_t> record_ends_;  // These are offsets in the backlog, in reverse order.
};

}  // namespace weft::transport::sockets
