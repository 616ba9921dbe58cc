// Turns packets into messages, events and findings. It does no I/O, and its memory has a bound.
#pragma once

#include <memory>

#include "tools/cli/decode/headers.hpp"
#include "tools/cli/decode/model.hpp"

namespace weft::decode {

class Decoder {
public:
    // `file` is as in `FrameId`.
    explicit Decoder(Sink& sink, std::uint32_t file = 0);
    ~Decoder();

    void feed(const Packet& packet);
    // The rest of the file cannot be read, for that reason.
    void cut_short(std::string_view reason);
    // Reports what was still waiting, and then the totals.
    void finish();

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace weft::decode
