#include "tools/cli/decode/decoder.hpp"

#include "tools/cli/decode/capture_file.hpp"
#include "tools/cli/decode/census.hpp"
#include "tools/cli/decode/roce_flows.hpp"
#include "tools/cli/decode/rules.hpp"
#include "tools/cli/decode/tcp_connection.hpp"
#include "trace/format.hpp"

namespace weft::decode {
namespace {

struct Ends {
    using End = std::pair<std::array<std::byte, 16>, std::uint16_t>;

    Ends(const Address& one, const Address& other)
        : low(one.mapped().ip, one.port), high(other.mapped().ip, other.port) {
        if (high < low) std::swap(low, high);
    }
    auto operator<=>(const Ends&) const = default;

    End low;
    End high;
};

// TCP connections, and the memory that they may take together.
struct Pool {
    static constexpr std::size_t entry_size = 256;

    std::size_t budget;
    std::size_t used = 0;
    Recent<Ends, std::unique_ptr<TcpConnection>> connections;

    static std::size_t cost(const TcpConnection& connection) { return entry_size + connection.footprint(); }
};

// "192.0.2.1:7174" or "[2001:db8::1]:7174"
std::optional<Address> address_in(const trace::EventText& text, std::string_view key) {
    const std::string_view value = text.text(key).value_or("");
    const std::size_t colon = value.rfind(':');
    if (colon == std::string_view::npos) return std::nullopt;
    std::uint16_t port = 0;
    std::from_chars(value.begin() + colon + 1, value.end(), port);
    const std::string_view host = value.substr(0, colon);
    const auto address = Address::parse(host.starts_with('[') ? host.substr(1, host.size() - 2) : host, port);
    return address ? std::optional{address->unmapped()} : std::nullopt;
}

}  // namespace

class Decoder::State {
public:
    State(Sink& sink, std::uint32_t file) : report(sink), stamp{{file, 0}} {}

    void feed(const Packet& packet) {
        if (!start_) start_ = packet.time;
        stamp = {frame(++report.totals.frames), packet.time - *start_};
        const auto mark = packet.link == Link::ethernet ? trace::Mark::parse(packet.bytes) : std::nullopt;
        if (mark && mark->kind == trace::Mark::Kind::event) {
            if (const auto text = trace::EventText::parse(packet.bytes)) take_event(*text, mark->cause);
            return census_.count({"verbs events"});
        }
        const auto segment = Segment::parse(packet, mark.has_value());
        if (report.totals.messages == 0) census_.count(segment ? segment->content() : segment.error());
        if (!segment) return;
        report.request = frame(mark ? mark->cause : 0);
        report.viewpoint = !mark                                   ? Viewpoint::passing
                           : mark->kind == trace::Mark::Kind::sent ? Viewpoint::sent
                                                                   : Viewpoint::received;
        if (segment->is_tcp) {
            take_tcp(*segment);
        } else {
            roce_.take(*segment, stamp);
        }
    }

    void finish() {
        report.request = {};
        for (Pool* pool : {&mpa_, &others_}) {
            while (pool->connections.size() != 0) close_oldest(*pool);
        }
        if (report.totals.messages == 0) report.totals.contents = {census_.describe()};
        report.finish();
    }

    Report report;
    Stamp stamp;

private:
    [[nodiscard]] FrameId frame(std::uint64_t number) const { return {stamp.frame.file, number}; }

    void take_tcp(const Segment& segment) {
        const Ends ends{segment.source, segment.destination};
        Pool* pool = &mpa_;
        auto* slot = mpa_.connections.find(ends);
        if (slot == nullptr) {
            pool = &others_;
            slot = others_.connections.find(ends);
        }
        if (slot == nullptr) {
            slot = &others_.connections.put(ends, nullptr);
        } else {
            pool->used -= Pool::cost(**slot);
            if ((*slot)->is_replaced_by(segment)) std::exchange(*slot, nullptr)->finish();
        }
        if (!*slot) *slot = std::make_unique<TcpConnection>(report, segment);
        TcpConnection& connection = **slot;
        connection.take(segment, stamp);

        Pool& home = connection.carries_mpa() ? mpa_ : others_;
        if (&home != pool) {
            home.connections.put(ends, std::move(*slot));
            pool->connections.erase(ends);
        }
        home.used += Pool::cost(connection);
        while (home.used > home.budget && home.connections.size() > 1) {
            close_oldest(home);
            if (&home == &mpa_ && !std::exchange(has_forgotten_, true)) {
                report.add(
                    stamp,
                    rules::forgotten.finding(
                        "there are too many connections to remember: one that has long been idle gets a new "
                        "number if it goes on"));
            }
        }
    }

    static void close_oldest(Pool& pool) {
        const auto connection = pool.connections.take_oldest().second;
        pool.used -= Pool::cost(*connection);
        connection->finish();
    }

    void take_event(const trace::EventText& text, std::uint64_t cause) {
        Event event{.stamp = stamp, .op = ascii(text.name), .title = ascii(text.name), .cause = frame(cause)};
        event.request = text.name == "post-send" ? stamp.frame : frame(text.number("post").value_or(0));
        text.for_each_field([&](std::string_view key, std::string_view value) {
            if (key == "post") return;
            Event::Detail detail{ascii(key), ascii(value)};
            std::uint64_t number = 0;
            const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
            if (error == std::errc{} && end == value.end()) detail.number = number;
            event.summary +=
                fmt::format("{}{}={}", event.summary.empty() ? "" : " ", detail.key, detail.value);
            event.details.push_back(std::move(detail));
        });
        if (const auto qp = text.number("qp")) {
            if (text.name == "connect") tie(*qp, text);
            if (const Party* party = parties_.find(*qp)) {
                event.connection = party->connection;
                event.end = party->end;
            }
        }
        report.add(event);
        if (const auto port = text.number("udp_port")) roce_.expect_on(static_cast<std::uint16_t>(*port));
        if (text.name == "start" && text.number("version") > trace::format_version) {
            report.add(stamp, rules::newer_trace.finding(
                                  "a newer weft wrote this trace, so some of it may be misread"));
        }
    }

    void tie(std::uint64_t qp, const trace::EventText& text) {
        parties_.erase(qp);
        const auto local = address_in(text, "local");
        const auto remote = address_in(text, "remote");
        if (!local || !remote) return;
        if (const auto remote_qp = text.number("remote_qp")) {
            parties_.put(qp, roce_.connect(*local, static_cast<std::uint32_t>(qp), *remote,
                                           static_cast<std::uint32_t>(*remote_qp)));
        } else if (const auto* found = mpa_.connections.find({*local, *remote})) {
            const Connection& connection = (*found)->connection();
            const Address& first = connection.ends[0];
            parties_.put(qp, {connection, first.same_host(*local) && first.port == local->port ? 0U : 1U});
        }
    }

    std::optional<std::chrono::nanoseconds> start_;
    // MPA connections have their own pool, so that no amount of other traffic pushes one out.
    Pool mpa_{.budget = 32 << 20};
    Pool others_{.budget = 8 << 20};
    bool has_forgotten_ = false;
    Census census_;
    RoceFlows roce_{report};
    Recent<std::uint64_t, Party> parties_{32'768};  // The keys are the traced program's QP numbers.
};

Decoder::Decoder(Sink& sink, std::uint32_t file) : state_(std::make_unique<State>(sink, file)) {}
Decoder::~Decoder() = default;

void Decoder::feed(const Packet& packet) { state_->feed(packet); }

void Decoder::cut_short(std::string_view reason) {
    const FrameId last = state_->stamp.frame;
    const std::string file = last.file == 0 ? "the file" : fmt::format("file {}", last.file);
    state_->report.add(state_->stamp,
                       rules::truncated.finding(fmt::format("{} is truncated or damaged after {}: {}", file,
                                                            counted(last.number, "frame"), ascii(reason))));
}

void Decoder::finish() { state_->finish(); }

Result<void, std::string> decode_file(const ReadSome& read, Sink& sink) {
    Decoder decoder{sink};
    const auto ending = read_capture(read, [&](const Packet& packet) { decoder.feed(packet); });
    if (!ending) return failure(ending.error());
    if (*ending) decoder.cut_short(**ending);
    decoder.finish();
    return {};
}

}  // namespace weft::decode
