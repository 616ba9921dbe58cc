// Reads a pcap or pcapng file, which may be gzipped, without ever seeking.
#pragma once

#include <functional>
#include <memory>

#include "core/base/result.hpp"
#include "tools/cli/decode/headers.hpp"
#include "tools/cli/decode/model.hpp"

namespace weft::decode {

// Puts the file's next bytes into the buffer, and returns their count: 0 at the end.
using ReadSome = std::function<Result<std::size_t>(MutableBytes)>;

ReadSome read_from(int descriptor);
// Begins at the file's start, whatever has been read of it before.
ReadSome reread_from(int descriptor);
ReadSome read_from(ByteView file);

// It fails if the file is no capture that can be read. If only its end is unreadable, it says why.
using Ending = Result<std::optional<std::string>, std::string>;

class CaptureFile : public Interface {
public:
    static Result<std::unique_ptr<CaptureFile>, std::string> open(ReadSome read);

    // The packet's bytes are good until the next call.
    virtual std::optional<Packet> next() = 0;
    // Call this once `next` has returned nothing.
    [[nodiscard]] virtual Ending ending() const = 0;
};

Ending read_capture(const ReadSome& read, const std::function<void(const Packet&)>& take);

// Runs a `Decoder` over the file (see decoder.cpp). On failure the sink has been given nothing.
Result<void, std::string> decode_file(const ReadSome& read, Sink& sink);

}  // namespace weft::decode
