// MPA's Request and Reply: any bytes, cut anywhere, and then negotiated with any settings.
#include "mpa/negotiation.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

using mpa::SetupFrame;

mpa::Offer choose_offer(Input& input) {
    const auto depth = [&] { return static_cast<std::uint16_t>(input.below(129)); };
    mpa::Offer offer{.settings = {.revision = input.one_of({2U, 1U}),
                                  .crc = input.flag(),
                                  .markers = input.flag(),
                                  .rtr = {input.flag(), input.flag(), input.flag()},
                                  .rtr_in_revision_1 = input.flag()},
                     .limits = {depth(), depth()}};
    offer.wanted = {std::min(depth(), offer.limits.ird), std::min(depth(), offer.limits.ord)};
    return offer;
}

Result<std::optional<SetupFrame>, mpa::SetupError> read_frame(SetupFrame::Kind kind, ByteView stream,
                                                              std::size_t step) {
    mpa::SetupReader reader{kind};
    for (Input rest{stream}; !rest.empty();) {
        const Bytes piece = rest.bytes(step);
        ByteView unread = piece;
        auto outcome = reader.feed(unread);
        if (!outcome || *outcome) return outcome;
        require(unread.empty(), "an unfinished frame takes all that it is given");
    }
    return std::nullopt;
}

void check_survives_the_wire(const SetupFrame& frame) {
    const auto again = read_frame(frame.kind, frame.emit(), SIZE_MAX);
    require(again && *again == frame, "a frame is read as it was written");
}

void check_depths(const mpa::Offer& offer, mpa::ReadDepths depths) {
    // RFC 6581 §9.1: there is always room for a ready-to-receive Read.
    const unsigned most_ird = std::max<unsigned>(offer.limits.ird, 1);
    require(depths.ird <= most_ird && depths.ord <= offer.limits.ord, "no peer raises our limits");
}

void run_mpa_setup(Input& input) {
    const mpa::Offer offer = choose_offer(input);
    const auto kind = input.one_of({SetupFrame::Kind::request, SetupFrame::Kind::reply});
    const std::size_t step = 1 + input.below(256);
    SetupFrame honest = mpa::make_request(choose_offer(input));
    honest.kind = kind;
    Bytes stream = honest.emit();
    stream.resize(input.flag() ? input.below(stream.size()) : stream.size());
    for (const std::byte byte : input.take(SIZE_MAX)) stream.push_back(byte);

    const auto frame = read_frame(kind, stream, step);
    const auto at_once = read_frame(kind, stream, SIZE_MAX);
    require(frame == at_once, "how the stream is cut makes no difference");
    if (!frame) return require(!mpa::describe(frame.error()).empty(), "an error has a name");
    if (!*frame || !mpa::check_revision(offer.settings, **frame)) return;
    check_survives_the_wire(**frame);
    check_depths(offer, mpa::depths_matching(**frame, offer.limits));
    if (kind == SetupFrame::Kind::reply) return check_depths(offer, mpa::conclude(offer, **frame).depths);
    const mpa::Answer answer = mpa::accept_request(offer, **frame);
    check_depths(offer, answer.agreement.depths);
    check_survives_the_wire(answer.reply);
    check_survives_the_wire(mpa::reject_request(offer, **frame));
}

const Registration mpa_setup{"mpa_setup", run_mpa_setup};

}  // namespace
}  // namespace weft::fuzz
