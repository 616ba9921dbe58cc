#include "tools/cli/probe/capture.hpp"

#include "trace/pcapng.hpp"

namespace weft::probe {
namespace {

using trace::End;
using trace::TcpConversation;

void append_conversation(trace::Blocks& blocks, const Transcript& transcript) {
    if (transcript.entries.empty()) return;
    const bool is_client = transcript.we_connected;
    const End ours = is_client ? End::client : End::server;
    TcpConversation tcp{is_client ? transcript.local : transcript.remote,
                        is_client ? transcript.remote : transcript.local,
                        static_cast<std::uint32_t>(blocks.size())};
    trace::Time time = transcript.entries.front().time;
    const auto append = [&](const trace::Packet& packet) { trace::append_packet(blocks, time, packet); };

    tcp.handshake(ours, append);
    for (const Transcript::Entry& entry : transcript.entries) {
        const End from = entry.outbound ? ours : other(ours);
        const trace::Mark mark = TcpConversation::mark_for(from, ours);
        time = entry.time;
        if (entry.kind == Transcript::Entry::Kind::fin) append(tcp.segment(from, mark, TcpConversation::fin));
        if (entry.kind == Transcript::Entry::Kind::reset)
            append(tcp.segment(from, mark, TcpConversation::reset));
        tcp.carry(from, mark, entry.bytes, append);
    }
}

}  // namespace

std::string as_capture(std::span<const Transcript> transcripts) {
    trace::Blocks blocks;
    trace::append_preamble(blocks);
    for (const Transcript& transcript : transcripts) append_conversation(blocks, transcript);
    return {reinterpret_cast<const char*>(blocks.data()), blocks.size()};
}

}  // namespace weft::probe
