#include "trace/recorder.hpp"

#include <cerrno>

#include "core/base/log.hpp"
#include "core/settings/devices.hpp"
#include "core/settings/quantity.hpp"

namespace weft::trace {
namespace {

constexpr std::size_t worth_writing = std::size_t{256} * 1024;
constexpr std::size_t largest_record = std::size_t{66} * 1024;
constexpr std::size_t room_for_stop = 128;
constexpr std::size_t longest_program_name = 64;

using EventBuffer = std::array<char, 512>;

// The packet points into `buffer`.
Packet event_packet(EventBuffer& buffer, FrameNumber cause, fmt::string_view format, fmt::format_args args) {
    char* text = std::ranges::copy(EventText::prefix, buffer.data()).out;
    char* end = fmt::vformat_to_n(text, buffer.size() - EventText::prefix.size(), format, args).out;
    const Address nowhere{.family = Address::Family::ipv4, .port = EventText::udp_port};
    return Packet::udp({Mark::Kind::event, cause}, {nowhere, nowhere}, 0,
                       std::as_bytes(std::span{buffer.data(), end}));
}

// Returns the name as one word of printable ASCII.
std::string program_name() {
    std::string name{std::string_view{program_invocation_short_name}.substr(0, longest_program_name)};
    std::ranges::replace_if(name, [](char letter) { return letter <= ' ' || letter > '~'; }, '_');
    return name;
}

}  // namespace

bool Recorder::start() {
    if (file_ || stopped_) return !stopped_;
    auto file = File::claim(settings_.trace.file);
    if (!file) {
        log::error("{}; the program goes on without one", file.error());
        stop();
        return false;
    }
    file_ = std::move(*file);
    log::info("tracing to {}", file_->name());
    waiting_.reserve(worth_writing + largest_record);
    append_preamble(waiting_);

    const ProtocolKind protocol = common_protocol(settings_);
    const std::string text = fmt::format(
        "start version={} weft={} pid={} program={} protocol={}{} transport={} headers=made-up",
        format_version, WEFT_VERSION, getpid(), program_name(), name_of(protocol),
        protocol != ProtocolKind::iwarp ? fmt::format(" udp_port={}", settings_.roce.udp_port) : "",
        name_of(settings_.transport));
    EventBuffer buffer{};
    append(event_packet(buffer, 0, "{}", fmt::make_format_args(text)), unlimited);
    return !stopped_;
}

FrameNumber Recorder::add(const Packet& packet) {
    return start() ? append(packet, settings_.trace.snap_length) : 0;
}

FrameNumber Recorder::write_event(FrameNumber cause, fmt::string_view format, fmt::format_args args) {
    if (!start()) return 0;
    EventBuffer buffer{};
    const FrameNumber number = append(event_packet(buffer, cause, format, args), unlimited);
    flush();
    return number;
}

FrameNumber Recorder::append(const Packet& packet, std::uint64_t snap_length) {
    if (!file_) return 0;
    const Time now = std::chrono::system_clock::now();
    const std::size_t before = waiting_.size();
    append_packet(waiting_, now, packet, snap_length);
    if (file_->size() + waiting_.size() + room_for_stop <= settings_.trace.max_size) {
        if (waiting_.size() >= worth_writing) flush();
        return ++frames_;
    }

    log::warn("the trace in {} stops at {}: raise trace.max_size, or set trace.snap_length", file_->name(),
              format_size(settings_.trace.max_size));
    waiting_.resize(before);
    EventBuffer buffer{};
    append_packet(waiting_, now, event_packet(buffer, 0, "stop reason=size-limit", {}));
    flush();
    stop();
    return 0;
}

void Recorder::flush() {
    if (!file_ || waiting_.empty()) return;
    const auto written = file_->write(waiting_);
    waiting_.clear();
    if (written) return;
    log::error("the trace in {} stops after {} bytes: {}; the program goes on", file_->name(), file_->size(),
               log::describe(written.error()));
    stop();
}

// The file stays open, and so locked against the next run.
void Recorder::stop() {
    stopped_ = true;
    waiting_ = Blocks{};
}

void Recorder::after_fork_in_child() {
    file_.reset();
    stopped_ = false;
    waiting_.clear();
    frames_ = 0;
}

}  // namespace weft::trace
