#include "tools/cli/probe/session.hpp"

#include <algorithm>
#include <thread>

#include "mpa/crc32c.hpp"

namespace weft::probe {
namespace {

// This is Ethernet's MSS. The probe keeps to it even where the path has more, so that only one case tries the
// limit.
constexpr std::size_t usual_mss = 1460;

Message assemble(std::vector<Segment> segments) {
    Message message{.segments = segments};
    std::ranges::stable_sort(segments, {}, &Segment::offset);
    message.header = segments.front().header;
    for (const Segment& segment : segments) append(message.body, segment.payload());
    return message;
}

}  // namespace

std::string Message::describe() const {
    if (header.opcode == Opcode::terminate) return "Terminate: " + rdmap::Terminate::parse(body).describe();
    return fmt::format("{} bytes of {}", body.size(), header.describe());
}

Bytes ulpdu_of(const Header& header, ByteView payload) {
    std::array<std::byte, Header::untagged_size> storage{};
    Bytes ulpdu;
    append(ulpdu, header.emit(storage));
    append(ulpdu, payload);
    return ulpdu;
}

Session::Session(LinkSource& link_source, Terms terms, Duration settle)
    : role_(link_source.role()),
      terms_(std::move(terms)),
      settle_(settle),
      link_(link_source.next(terms_.mss)) {}

SetupFrame Session::proposal() {
    const mpa::ReadDepths depths{terms_.depth, terms_.depth};
    const mpa::Offer offer{.settings = {.revision = terms_.revision,
                                        .crc = terms_.crc,
                                        .markers = terms_.markers,
                                        .rtr = terms_.rtr},
                           .limits = depths,
                           .wanted = depths,
                           .private_data = terms_.private_data};
    return initiates() ? make_request(offer) : accept_request(offer, expect_setup()).reply;
}

Bytes Session::adopt(const SetupFrame& frame) {
    ours_ = frame;
    return frame.emit();
}

const SetupFrame* Session::hear_setup() {
    mpa::SetupReader reader{initiates() ? SetupFrame::Kind::reply : SetupFrame::Kind::request};
    while (!theirs_) {
        if (!link_.receive(unread_)) {
            if (link_.peer_closed()) return nullptr;
            fail_for_lack_of("a set-up frame");
        }
        ByteView input{unread_};
        const auto frame = reader.feed(input);
        if (!frame) end_as(Verdict::fail, "the peer's set-up frame is invalid: {}", describe(frame.error()));
        theirs_ = *frame;
        append(their_bytes_, std::span{unread_}.first(unread_.size() - input.size()));
        unread_ = Bytes{input.begin(), input.end()};
    }
    return &*theirs_;
}

const SetupFrame& Session::expect_setup() {
    const SetupFrame* frame = hear_setup();
    if (frame == nullptr) fail_for_lack_of("a set-up frame");
    return *frame;
}

void Session::begin_framing() {
    const SetupFrame& theirs = expect_setup();
    require(!theirs.rejected, "the peer rejected the connection");
    const bool crc = ours_.crc || theirs.crc;
    framer_ = mpa::Framer{{.crc = crc, .markers = theirs.markers}};
    deframer_ = mpa::Deframer{{.crc = crc, .markers = ours_.markers}};
    // Linux siw overlooks an FPDU that arrives right after it has sent its reply.
    if (initiates()) std::this_thread::sleep_for(settle_);
}

void Session::begin() {
    begin_framing();
    const mpa::Rtr type = agreed_rtr();
    if (type != mpa::Rtr::none) initiates() ? send_rtr(type) : expect_rtr(type);
}

void Session::set_up() {
    link_.send(adopt(proposal()));
    begin();
}

mpa::Rtr Session::agreed_rtr() const {
    if (!ours_.enhanced || !theirs_->enhanced) return mpa::Rtr::none;
    // The reply decides, even if it names a type that we did not offer: the probe can send them all.
    const RtrSet offered = ours_.enhanced->rtr;
    const RtrSet granted = initiates() ? theirs_->enhanced->rtr : offered;
    if (granted.read && offered.read) return mpa::Rtr::read;
    if (granted.write && offered.write) return mpa::Rtr::write;
    if (granted.send) return mpa::Rtr::send;
    if (granted.write) return mpa::Rtr::write;
    return granted.read ? mpa::Rtr::read : mpa::Rtr::none;
}

void Session::send_rtr(mpa::Rtr type) {
    constexpr STag stag = rdmap::placeholder_stag;
    if (type == mpa::Rtr::send) return send(untagged(Opcode::send), {});
    if (type == mpa::Rtr::write) return send(Header::for_tagged(Opcode::write, stag, Iova{}), {});
    send(untagged(Opcode::read_request), rdmap::ReadRequest{.sink_stag = stag, .source_stag = stag}.emit());
    require(expect(Opcode::read_response).body.empty(), "the response to the RTR Read is not empty");
}

void Session::expect_rtr(mpa::Rtr type) {
    if (type != mpa::Rtr::read) {
        const Message rtr = expect(type == mpa::Rtr::send ? Opcode::send : Opcode::write);
        return require(rtr.body.empty(), "the first message is not an RTR, but {}", rtr.describe());
    }
    const auto read = rdmap::ReadRequest::parse(expect(Opcode::read_request).body);
    require(read && read->length == 0, "the first Read is not an empty one");
    send(Header::for_tagged(Opcode::read_response, read->sink_stag, read->sink_offset), {});
}

std::size_t Session::read_depth() const {
    return theirs_->enhanced ? std::min(theirs_->enhanced->ird, terms_.depth) : 1;
}

Header Session::untagged(Opcode opcode) {
    return Header::for_untagged(opcode,
                                rdmap::Msn{++messages_sent_.at(static_cast<std::size_t>(queue_of(opcode)))});
}

Bytes Session::frame(ByteView ulpdu) {
    batch_.clear();
    framer_.write(batch_, ulpdu);
    Bytes fpdu;
    for (const ByteView piece : batch_.pieces()) append(fpdu, piece);
    return fpdu;
}

Bytes Session::frame_message(Header header, ByteView body, std::size_t piece) {
    if (piece == 0) piece = mpa::mulpdu(std::min(link_.mss(), usual_mss), theirs_->markers) - header.size();
    Bytes fpdus;
    do {
        const std::size_t size = std::min(piece, body.size());
        header.last = size == body.size();
        append(fpdus, frame(header, body.first(size)));
        header.tagged_offset = header.tagged_offset + size;
        header.message_offset += static_cast<std::uint32_t>(size);
        body = body.subspan(size);
    } while (!body.empty());
    return fpdus;
}

void Session::send(const Header& header, ByteView body, std::size_t piece) {
    link_.send(frame_message(header, body, piece));
}

void Session::reseal(Bytes& fpdu) {
    const MutableBytes bytes{fpdu};
    copy_bytes(bytes.last(mpa::crc_size),
               mpa::Crc32c{}.add(bytes.first(bytes.size() - mpa::crc_size)).field());
}

std::optional<Segment> Session::hear_segment(Instant until) {
    // If siw has overlooked our first FPDUs in spite of the pause, any further one makes it read them.
    if (initiates() && !std::exchange(has_listened_, true) && until == never && unread_.empty() &&
        !link_.receive(unread_, Clock::now() + std::chrono::seconds{1})) {
        send(Header::for_tagged(Opcode::write, rdmap::placeholder_stag, Iova{}), {});
    }
    while (!unread_.empty() || link_.receive(unread_, until)) {
        ByteView input{unread_};
        const auto ulpdu = deframer_.next(input);
        if (!ulpdu) {
            end_as(Verdict::fail, "the peer sent an FPDU with a bad {}",
                   ulpdu.error() == mpa::FramingError::bad_crc ? "CRC" : "marker");
        }
        const bool whole = ulpdu->has_value();
        Segment segment;
        if (whole) append(segment.ulpdu, **ulpdu);
        append(fpdu_so_far_, std::span{unread_}.first(unread_.size() - input.size()));
        unread_ = Bytes{input.begin(), input.end()};
        if (!whole) continue;

        const auto header = Header::parse(segment.ulpdu);
        require(header.has_value(), "the peer sent a ULPDU of {} bytes, too few for a DDP header",
                segment.ulpdu.size());
        if (const auto sound = header->check(); !sound) {
            end_as(Verdict::fail, "the peer sent a {} that deserves {}", header->describe(),
                   describe(sound.error()));
        }
        segment.header = *header;
        segment.fpdu = std::exchange(fpdu_so_far_, {});
        return segment;
    }
    return std::nullopt;
}

std::optional<Message> Session::hear(Instant until) {
    while (auto segment = hear_segment(until)) {
        // weft follows its RTR Read with an empty Write if the response is slow.
        const bool empty_write = segment->header.opcode == Opcode::write && segment->payload().empty();
        if (empty_write && !initiates() && agreed_rtr() == mpa::Rtr::read) continue;
        // A Terminate may cut another message short.
        if (segment->header.opcode == Opcode::terminate && segment->offset() == 0) segments_so_far_.clear();
        segments_so_far_.push_back(std::move(*segment));
        if (segments_so_far_.back().header.last) return assemble(std::exchange(segments_so_far_, {}));
    }
    return std::nullopt;
}

Message Session::expect(Opcode opcode) {
    auto message = hear();
    if (!message) fail_for_lack_of(fmt::format("a {}", name_of(opcode)));
    require(message->header.opcode == opcode, "instead of a {}, the peer sent {}", name_of(opcode),
            message->describe());
    return std::move(*message);
}

Bytes Session::hear_rest(Instant until) {
    while (link_.receive(unread_, until)) {
    }
    return std::exchange(unread_, {});
}

void Session::fail_for_lack_of(std::string_view what) const {
    const std::string_view event =
        link_.peer_closed() ? "the peer closed the connection" : "the time ran out";
    const std::string partial =
        fpdu_so_far_.empty() ? "" : fmt::format(", {} bytes into an FPDU", fpdu_so_far_.size());
    throw Outcome{Verdict::fail, fmt::format("{} without {}{}", event, what, partial), true};
}

}  // namespace weft::probe
