// The rules of iWARP that span messages. Each is applied only while the capture holds all that it rests on.
#pragma once

#include <list>

#include "tools/cli/decode/iwarp_messages.hpp"

namespace weft::decode {

// End 0 is the initiator, if a set-up frame was seen.
class IwarpRules {
public:
    void on_setup(Draft& draft, const mpa::SetupFrame& frame);
    void on_segment(Draft& draft, const DdpSegment& segment);

    // Something that this end sent is missing or unreadable.
    void lose_track(std::size_t end);
    // The capture may not show in which order the two ends acted.
    void lose_order() { is_whole_ = false; }

    [[nodiscard]] const std::optional<mpa::SetupFrame>& setup(std::size_t end) const {
        return ends_.at(end).setup;
    }
    [[nodiscard]] std::size_t footprint() const {
        return (ends_[0].asked.size() + ends_[1].asked.size()) * 2 * sizeof(Asked);
    }

private:
    // A Read or an atomic that is under way.
    struct Asked {
        std::optional<rdmap::ReadRequest> read;
        std::uint32_t identifier = 0;
        std::uint64_t received = 0;
        bool is_rtr = false;
    };
    struct Due {
        rdmap::Msn msn = rdmap::Msn::first;
        std::uint32_t offset = 0;
    };
    struct End {
        std::optional<mpa::SetupFrame> setup;  // Its private data is not kept.
        bool has_sent = false;
        bool has_terminated = false;
        std::array<std::optional<Due>, rdmap::queue_count> due;
        std::array<std::optional<Iova>, 2> tagged_due;  // The next offset of a Write, and of a Read Response.
        std::list<Asked> asked;
    };

    void check_first(Draft& draft, const DdpSegment& segment) const;
    void check_untagged(Draft& draft, const DdpSegment& segment);
    void check_tagged(Draft& draft, const DdpSegment& segment);
    void on_request(Draft& draft, const DdpSegment& segment);
    void on_read_response(Draft& draft, const DdpSegment& segment);
    void on_atomic_response(Draft& draft, const DdpSegment& segment);

    std::array<End, 2> ends_;
    bool is_whole_ = true;
};

}  // namespace weft::decode
