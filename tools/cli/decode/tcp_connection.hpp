// Follows one TCP connection, and reports its messages if it turns out to carry MPA.
#pragma once

#include "tools/cli/decode/iwarp_rules.hpp"
#include "tools/cli/decode/tcp_stream.hpp"

namespace weft::decode {

class TcpConnection : NonMovable {
public:
    TcpConnection(Report& report, const Segment& first);

    void take(const Segment& segment, const Stamp& stamp);
    // Reports what still waits for bytes that will not come.
    void finish();

    // Whether the segment begins another connection between the same ports.
    [[nodiscard]] bool is_replaced_by(const Segment& segment) const;
    [[nodiscard]] bool carries_mpa() const { return connection_.number != 0; }
    [[nodiscard]] const Connection& connection() const { return connection_; }
    [[nodiscard]] std::size_t footprint() const;

private:
    // What one end sends.
    class Direction final : TcpStream::Reader, FpduReader::Output {
    public:
        Direction(TcpConnection& owner, const Address& from) : source(from), owner_(owner) {}

        void take(const Segment& segment, const Stamp& stamp);
        void finish(bool by_fin);
        void stop() { phase_ = Phase::over; }
        [[nodiscard]] bool is_done_with_setup() const { return phase_ != Phase::before_setup; }
        [[nodiscard]] std::size_t end() const {
            return this == &owner_.directions_[owner_.first_end_] ? 0 : 1;
        }
        [[nodiscard]] std::size_t footprint() const;

        const Address source;
        TcpStream stream{*this};
        FpduReader fpdus{*this};

    private:
        enum class Phase : std::uint8_t { before_setup, fpdus, over };

        void on_bytes(ByteView bytes, const Stamp& stamp) override;
        void on_hole(std::uint64_t size, Hole kind, const Stamp& stamp) override;
        void on_fin(const Stamp& stamp) override;
        void on_fpdu(const Fpdu& fpdu) override;

        [[nodiscard]] Direction& peer() const;
        [[nodiscard]] bool owes_setup() const;
        [[nodiscard]] mpa::SetupFrame::Kind setup_kind(ByteView start) const;
        void read_setup(ByteView bytes);
        std::size_t report_setup(ByteView bytes, std::size_t captured);
        [[nodiscard]] Draft draft(const Stamp& stamp, ByteView bytes, std::size_t size) const;
        void publish(Draft& draft, std::uint64_t skipped);
        void note(const Rule& rule, const Stamp& stamp, std::string_view text) const;

        TcpConnection& owner_;
        Phase phase_ = Phase::before_setup;
        std::vector<std::byte> setup_;  // What may be the start of a set-up frame.
        Stamp stamp_;
        std::uint64_t missing_ = 0;  // The bytes lost in gaps since the last message.
        bool had_hole_ = false;
        bool noted_retransmission_ = false;
        bool noted_checksum_ = false;
    };

    void open(const Direction& first, bool roles_known);
    void share_framing();

    Report& report_;
    std::array<Direction, 2> directions_;
    std::size_t first_end_ = 0;  // The direction that end 0 sends.
    Connection connection_;
    IwarpRules rules_;
    bool made_up_;
};

}  // namespace weft::decode
