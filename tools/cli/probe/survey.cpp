#include "tools/cli/probe/survey.hpp"

#include "core/settings/spelling.hpp"

namespace weft::probe {
namespace {

// Returns why the steps failed, or nothing if they did not.
template <typename Steps>
std::optional<std::string> objection_to(LinkSource& link_source, const Timing& timing, const Terms& terms,
                                        Steps steps) {
    std::optional<std::string> objection;
    // rping's server may exit over one connection and take the next down with it, so a close gets two tries.
    for (int tries = 2; tries > 0; --tries) {
        Trial trial{link_source, terms, timing.settle};
        objection.reset();
        try {
            steps(trial);
        } catch (const Outcome& outcome) {
            objection = outcome.detail;
            if (!outcome.circumstantial) tries = 0;
        }
        trial.finish();
        if (!objection) break;
    }
    return objection;
}

std::string names_in(RtrSet types) {
    std::vector<std::string> names;
    if (types.read) names.emplace_back("read");
    if (types.write) names.emplace_back("write");
    if (types.send) names.emplace_back("send");
    return names.empty() ? "none" : join(names, ", ");
}

class Surveyor {
public:
    Surveyor(LinkSource& link_source, const Timing& timing, Survey& survey)
        : link_source_(link_source),
          timing_(timing),
          survey_(survey),
          initiates_(link_source.role() == mpa::Role::initiator) {}

    void run() {
        if (initiates_) check_buffer_size();
        initiates_ ? ask_about_negotiation() : note_request();
        note("crc", crc());
        note("markers", markers());
        note("largest_fpdu", largest_fpdu());
    }

private:
    void note(std::string key, std::string value) {
        survey_.findings.push_back({std::move(key), std::move(value)});
    }

    // The peer's set-up frame, if it connects on terms that `change` makes of the usual ones.
    template <typename Change>
    std::optional<SetupFrame> frame_on(Change change, bool play = false) {
        Terms terms = survey_.usual;
        change(terms);
        SetupFrame frame;
        const auto objection = objection_to(link_source_, timing_, terms, [&](Trial& trial) {
            Peer& peer = trial.dial();
            peer.set_up();
            if (play || peer.agreed_rtr() != mpa::Rtr::none) peer.meet();
            frame = peer.expect_setup();
        });
        return objection ? std::nullopt : std::optional{frame};
    }

    // With a smaller buffer, the bounds would not be where the cases expect them.
    void check_buffer_size() {
        bool met = false;
        const auto objection = objection_to(link_source_, timing_, survey_.usual, [&](Trial& trial) {
            Peer& peer = trial.ready();
            met = true;
            peer.finish_round(peer.solicit_read(rping_size));
        });
        if (!objection) return;
        throw PeerGone{met ? fmt::format("a ping of {0} bytes failed: {1}; was rping started with -S {0}?",
                                         rping_size, *objection)
                           : fmt::format("the peer connects, but does not play rping: {}", *objection)};
    }

    void ask_about_negotiation() {
        const bool has_2 = survey_.usual.revision >= 2;
        const bool has_1 = !has_2 || frame_on([](Terms& terms) { terms.revision = 1; });
        note("revisions", has_1 && has_2 ? "1, 2" : std::to_string(survey_.usual.revision));

        RtrSet granted;
        for (const auto type : {&RtrSet::read, &RtrSet::write, &RtrSet::send}) {
            const auto offer_it = [&](Terms& terms) { (terms.rtr = {}).*type = true; };
            const auto reply = has_2 ? frame_on(offer_it) : std::nullopt;
            granted.*type = reply && reply->enhanced && reply->enhanced->rtr.*type;
        }
        note("rtr_types", names_in(granted));

        // The target and rping take what the device allows of what we ask. librdmacm counts in 8 bits.
        std::optional<SetupFrame> reply;
        for (const std::uint16_t depth : {254, 32, 8, 1}) {
            if (has_2 && !reply) reply = frame_on([&](Terms& terms) { terms.depth = depth; });
        }
        note_depths(reply);
    }

    void note_request() {
        const auto request = frame_on([](Terms&) {});
        if (!request) return;
        note("revisions", std::to_string(request->revision));
        note("rtr_types", names_in(request->enhanced ? request->enhanced->rtr : RtrSet{}));
        note_depths(request);
    }

    void note_depths(const std::optional<SetupFrame>& frame) {
        const bool stated = frame && frame->enhanced;
        note("ird", stated ? std::to_string(frame->enhanced->ird) : "not stated");
        note("ord", stated ? std::to_string(frame->enhanced->ord) : "not stated");
    }

    std::string crc() {
        if (!survey_.usual.crc) return "refused";
        const auto frame = frame_on([](Terms& terms) { terms.crc = false; });
        return frame && !frame->crc ? "used if asked for" : "required";
    }

    std::string markers() {
        const auto usual = frame_on([](Terms&) {});
        const bool sends = frame_on([](Terms& terms) { terms.markers = true; }, true).has_value();
        return fmt::format("{}, {}", sends ? "sent if asked for" : "refused",
                           usual && usual->markers ? "asked for" : "not asked for");
    }

    // Climbs until a Write in one FPDU does not come back as it was sent.
    std::string largest_fpdu() {
        std::size_t largest = 0;
        const auto objection = objection_to(link_source_, timing_, survey_.usual, [&](Trial& trial) {
            Peer& peer = trial.ready();
            for (const std::size_t size : {512, 1024, 2048, 4096, 8192, 16'384, 32'768, 64'772}) {
                const Bytes text = fresh_text(size - mpa::length_size - Header::tagged_size - mpa::crc_size);
                peer.send(peer.memory().write_at(0), text, text.size());
                peer.expect_contents(peer.memory(), 0, text);
                largest = std::max(largest, size);
            }
        });
        if (largest == 0) return "not found";
        return fmt::format("{} bytes{}", largest, objection ? "; twice that fails" : "");
    }

    LinkSource& link_source_;
    const Timing& timing_;
    Survey& survey_;
    bool initiates_;
};

}  // namespace

Survey make_contact(LinkSource& link_source, const Timing& timing) {
    const std::vector<Terms> candidates{{},
                                        {.rtr = {.read = true}},
                                        {.rtr = {.write = true}},
                                        {.revision = 1},
                                        {.crc = false},
                                        {.revision = 1, .crc = false}};
    std::string first_objection;
    for (const Terms& terms : candidates) {
        Survey survey{terms};
        const auto objection = objection_to(link_source, timing, terms, [&](Trial& trial) {
            Peer& peer = trial.dial();
            peer.link().send(peer.adopt(peer.proposal()));
            const SetupFrame& theirs = peer.expect_setup();
            require(!theirs.rejected, "the peer rejected the connection");
            if (!theirs.enhanced) survey.usual.revision = 1;
            survey.has_target = target::sent(theirs);
            peer.wind_up();
        });
        if (!objection) {
            survey.findings.push_back({"program", survey.has_target ? "target" : "rping"});
            return survey;
        }
        if (first_objection.empty()) first_objection = *objection;
    }
    throw PeerGone{"TCP connects, but MPA does not: " + first_objection};
}

void find_features(LinkSource& link_source, const Timing& timing, Survey& survey) {
    Surveyor{link_source, timing, survey}.run();
}

}  // namespace weft::probe
