// Two endpoints joined back to back, with no sockets and no clock.
#pragma once

#include "ddp_rdmap/endpoint.hpp"
#include "tests/mpa/frames.hpp"

namespace weft::test {

struct Segment {
    rdmap::Header header;
    Bytes payload;

    static Segment parse(ByteView ulpdu) {
        const rdmap::Header header = rdmap::Header::parse(ulpdu).value();
        return {header, to_bytes(ulpdu.subspan(header.size()))};
    }

    [[nodiscard]] Bytes emit() const {
        std::array<std::byte, rdmap::Header::untagged_size> bytes{};
        return join(header.emit(bytes), payload);
    }
};

class Side : public Node {
public:
    explicit Side(const mpa::Agreement& agreement, rdmap::Extensions extensions = {})
        : endpoint(qp, agreement, extensions), framer_(agreement.inbound), deframer_(agreement.outbound) {}

    // Returns one batch of what the endpoint has to say. It is also added to `sent`.
    Bytes transmit() {
        static FrameBatch batch;
        batch.clear();
        endpoint.fill(batch, mss);
        Bytes bytes = flatten(batch);
        endpoint.on_sent();
        for (const Bytes& ulpdu : deframe(deframer_, bytes).value_or(std::vector<Bytes>{}))
            sent.push_back(Segment::parse(ulpdu));
        return bytes;
    }

    // A test that plays the peer itself sends with this.
    void inject(ByteView ulpdu) { endpoint.on_bytes(frame(framer_, ulpdu)); }
    void inject(const rdmap::Header& header, ByteView payload = {}) {
        inject(Segment{header, to_bytes(payload)}.emit());
    }

    // The Terminate that went on the wire, if that is how the endpoint ended.
    std::optional<rdmap::Terminate> terminate() {
        while (endpoint.has_output()) transmit();
        if (sent.empty() || sent.back().header.opcode != rdmap::Opcode::terminate) return std::nullopt;
        return rdmap::Terminate::parse(sent.back().payload);
    }

    std::optional<rdmap::Fault> fault() {
        const auto found = terminate();
        return found ? std::optional{found->fault} : std::nullopt;
    }

    [[nodiscard]] std::vector<rdmap::Opcode> opcodes() const {
        std::vector<rdmap::Opcode> all;
        all.reserve(sent.size());
        for (const Segment& segment : sent) all.push_back(segment.header.opcode);
        return all;
    }

    rdmap::Endpoint endpoint;
    std::size_t mss = 1460;
    std::vector<Segment> sent;

private:
    mpa::Framer framer_;
    mpa::Deframer deframer_;
};

struct PairOptions {
    mpa::Framing framing;
    mpa::ReadDepths depths{4, 4};
    mpa::Rtr rtr = mpa::Rtr::none;

    [[nodiscard]] mpa::Agreement agreement(mpa::Role role) const {
        return {role, framing, framing, depths, rtr};
    }
};

struct Pair {
    explicit Pair(const PairOptions& options = {})
        : a(options.agreement(mpa::Role::initiator)), b(options.agreement(mpa::Role::responder)) {}

    void run_until_idle() {
        while (a.endpoint.has_output() || b.endpoint.has_output()) {
            b.endpoint.on_bytes(a.transmit());
            a.endpoint.on_bytes(b.transmit());
        }
    }

    Side a;
    Side b;
};

inline SendRequest aimed(Operation operation, const Buffer& target, std::size_t offset = 0) {
    return {.operation = operation, .remote_key = target.key(), .remote_iova = target.iova() + offset};
}

}  // namespace weft::test
