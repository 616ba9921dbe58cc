// Records one process's trace. It numbers the records, keeps to the size limits, and stops on a failure.
#pragma once

#include <fmt/core.h>

#include <optional>

#include "core/base/log.hpp"
#include "core/settings/settings.hpp"
#include "trace/file.hpp"
#include "trace/pcapng.hpp"

namespace weft::trace {

// The file is opened for the first record. Once the trace has stopped, records get the number 0.
class Recorder {
public:
    explicit Recorder(const Settings& settings) : settings_(settings) {}

    [[nodiscard]] bool stopped() const { return stopped_; }

    // The packet may wait in memory until `flush`.
    FrameNumber add(const Packet& packet);
    // Hands what has been added to the kernel, where it outlives a crash.
    void flush();

    // An event is written at once. The text is what `EventText` reads.
    template <typename... Args>
    FrameNumber event(FrameNumber cause, fmt::format_string<Args...> format, Args&&... args) {
        return write_event(cause, log::text_of(format), fmt::make_format_args(args...));
    }

    // The parent keeps its file, and the child starts another.
    void after_fork_in_child();

private:
    bool start();
    FrameNumber write_event(FrameNumber cause, fmt::string_view format, fmt::format_args args);
    FrameNumber append(const Packet& packet, std::uint64_t snap_length);
    void stop();

    const Settings& settings_;
    std::optional<File> file_;
    bool stopped_ = false;
    Blocks waiting_;
    FrameNumber frames_ = 0;
};

}  // namespace weft::trace
