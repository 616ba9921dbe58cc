// Each file has a decoder of its own, since rules about order hold only from one point of view. What those
// find waits in two queues: to be matched with the other files' messages, and then to be shown.
#include "tools/cli/decode/join.hpp"

#include <variant>

#include "roce/packet.hpp"
#include "tools/cli/decode/clocks.hpp"
#include "tools/cli/decode/crossings.hpp"
#include "tools/cli/decode/decoder.hpp"
#include "tools/cli/decode/outputs.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

// TCP's buffers at both ends hold about this many of the smallest messages.
constexpr std::size_t most_crossings = 131'072;
constexpr std::size_t most_file_connections = 65'536;

struct Retransmission {};

// Something that one file holds. A message becomes a crossing when it is matched.
struct Entry {
    Stamp stamp;  // It has the file's own time.
    FileEnd party;
    std::size_t cost = 0;
    std::variant<std::unique_ptr<KeptMessage>, std::shared_ptr<Crossing>, std::unique_ptr<Event>,
                 std::unique_ptr<Finding>, Retransmission>
        content;
};

class Joiner;

class JoinedFile final : public Sink {
public:
    JoinedFile(Joiner& joiner, std::uint32_t file_number, std::unique_ptr<CaptureFile> capture,
               bool with_fields)
        : number(file_number), joiner_(joiner), capture_(std::move(capture)), with_fields_(with_fields) {}

    void read_packet();
    [[nodiscard]] bool is_read() const { return totals.has_value(); }
    [[nodiscard]] Stamp aligned(const Stamp& own) const { return {own.frame, own.time + shift, shift}; }

    const std::uint32_t number;
    Duration shift{0};
    std::deque<Entry> unmatched;
    std::deque<Entry> matched;
    std::optional<Totals> totals;
    bool stops_early = false;                   // The process went on after the file's end.
    std::pair<FrameId, FrameId> latest_merged;  // A frame of this file, and the one that was shown for it.

private:
    [[nodiscard]] bool wants_fields() const override { return with_fields_; }
    [[nodiscard]] bool wants_drafts() const override { return true; }
    void on_message(const Message& message) override;
    void on_event(const Event& event) override;
    void on_finding(const Stamp& stamp, const Finding& finding, const std::optional<Party>& party) override;
    void on_retransmission(const Stamp& stamp, const Party& party) override;
    void finish(const Totals& all) override { totals = all; }

    Joiner& joiner_;
    std::unique_ptr<CaptureFile> capture_;
    bool with_fields_;
    bool has_cut_messages_ = false;
    Decoder decoder_{*this, number};
};

class Joiner {
public:
    Joiner(Sink& sink, std::size_t window) : report(sink), window_(window) {}

    void run() {
        for (;;) {
            const auto starved = std::ranges::find_if(
                files, [](const auto& file) { return file->unmatched.empty() && !file->is_read(); });
            if (starved != files.end()) {
                (*starved)->read_packet();
            } else if (!match_next()) {
                break;
            }
        }
        while (show_next()) {
        }
        while (crossings_.size() != 0) retire_oldest();
        for (const auto& file : files) {
            report.totals.frames += file->totals->frames;
            if (report.totals.messages == 0) report.totals.contents.push_back(file->totals->contents.at(0));
        }
        report.finish();
    }

    // One packet can release any number of messages, so room is made at once.
    void add(JoinedFile& file, Entry entry, const std::optional<Party>& party) {
        entry.stamp.time = bounded(entry.stamp.time);
        if (party) entry.party = end_of(file, *party);
        entry.cost += sizeof(Entry);
        used_ += entry.cost;
        file.unmatched.push_back(std::move(entry));
        while (used_ > window_ && (show_next() || (is_overfull(file) && match_next()))) {
        }
    }

    Report report;
    std::vector<std::unique_ptr<JoinedFile>> files;

private:
    // Matching before every file has its next entry would break the order of time.
    [[nodiscard]] static bool is_overfull(const JoinedFile& file) { return file.unmatched.size() > 1024; }

    FileEnd end_of(const JoinedFile& file, const Party& party) {
        const std::pair key{file.number, party.connection.number};
        if (const auto* known = connections_.find(key)) return {*known, party.end};
        auto joined = std::make_shared<JoinedConnection>(JoinedConnection{party.connection});
        joined->connection.number = 0;
        return {connections_.put(key, std::make_shared<FileConnection>(FileConnection{joined})), party.end};
    }

    // Returns the file whose queue begins earliest, among those for which `is_ready` holds.
    JoinedFile* earliest(std::deque<Entry> JoinedFile::* queue, auto is_ready) const {
        JoinedFile* best = nullptr;
        const auto time_of = [&](const JoinedFile& file) {
            return (file.*queue).front().stamp.time + file.shift;
        };
        for (const auto& file : files) {
            if (((*file).*queue).empty() || !is_ready(((*file).*queue).front())) continue;
            if (best == nullptr || time_of(*file) < time_of(*best)) best = file.get();
        }
        return best;
    }

    bool match_next() {
        JoinedFile* file = earliest(&JoinedFile::unmatched, [](const Entry&) { return true; });
        if (file == nullptr) return false;
        Entry& entry = file->matched.emplace_back(std::move(file->unmatched.front()));
        file->unmatched.pop_front();
        if (const auto* event = std::get_if<std::unique_ptr<Event>>(&entry.content)) {
            if ((*event)->op == "connect" && entry.party.connection) match_qps(**event, entry.party);
        } else if (auto* message = std::get_if<std::unique_ptr<KeptMessage>>(&entry.content)) {
            std::vector<Finding> late;
            (*message)->stamp = entry.stamp;
            const auto crossing = crossings_.add(std::move(*message), entry.party, late);
            entry.content = crossing;
            for (Finding& finding : late)
                report_late(*crossing, file->aligned(entry.stamp), std::move(finding));
            if (crossings_.size() > most_crossings) retire_oldest();
        }
        return true;
    }

    // QPs that were connected by hand belong together even if no packet gets through.
    void match_qps(const Event& event, const FileEnd& party) {
        party.state().note_trace(event.stamp.frame.file);
        if (event["remote_qp"].empty()) return;
        const auto key = [&](auto... names) {
            return std::hash<std::string>{}(fmt::format("{} {} {} {}", event[names]...));
        };
        if (const FileEnd* peer = qps_.find(key("remote", "remote_qp", "local", "qp")))
            link(peer->peer(), party);
        qps_.put(key("local", "qp", "remote", "remote_qp"), party);
    }

    // A copy waits for the one that stands for it, so that no cause follows its effect.
    bool show_next() {
        JoinedFile* file = earliest(&JoinedFile::matched, [](const Entry& entry) {
            const auto* crossing = std::get_if<std::shared_ptr<Crossing>>(&entry.content);
            return crossing == nullptr || !(*crossing)->message ||
                   (*crossing)->copies.front().frame.file == entry.stamp.frame.file;
        });
        // Files that wait for each other have been matched wrongly, or saw two directions in another order.
        if (file == nullptr) file = earliest(&JoinedFile::matched, [](const Entry&) { return true; });
        if (file == nullptr) return false;
        Entry entry = std::move(file->matched.front());
        file->matched.pop_front();
        used_ -= entry.cost;
        std::visit([&](auto& content) { show(*file, entry, content); }, entry.content);
        return true;
    }

    Party party_of(const FileEnd& end) {
        Connection& connection = end.joined().connection;
        if (connection.number == 0) report.open(connection);
        return {connection, end.joined_end()};
    }

    void show(JoinedFile&, const Entry&, std::unique_ptr<KeptMessage>&) {}

    void show(JoinedFile& file, const Entry& entry, std::shared_ptr<Crossing>& crossing) {
        if (crossing->message) show_message(*crossing);
        if (crossing->shown.frame.file == file.number) return;
        file.latest_merged = {entry.stamp.frame, crossing->shown.frame};
        // Clocks drift, so this one is put forward whenever it has a message arrive before it was sent.
        if (crossing->viewpoint == Viewpoint::sent)
            file.shift = bounded(std::max(file.shift, crossing->shown_at - entry.stamp.time));
    }

    void show_message(Crossing& crossing) {
        const std::unique_ptr<KeptMessage> message = std::move(crossing.message);
        const Party sender = party_of(crossing.sender);
        message->connection = sender.connection;
        move_to_sender(*message, sender.end);
        for (const Stamp& copy : crossing.copies)
            message->copies.push_back(file_of(copy.frame.file).aligned(copy));
        message->stamp = message->copies.front();
        message->copies.erase(message->copies.begin());
        if (auto finding = find_loss(crossing)) message->findings.push_back(std::move(*finding));
        report.add(*message);
        crossing.shown = {message->number, message->stamp.frame};
        crossing.shown_at = message->stamp.time;
    }

    void show(JoinedFile& file, const Entry& entry, std::unique_ptr<Event>& event) {
        event->stamp = file.aligned(entry.stamp);
        if (event->cause && event->cause == file.latest_merged.first)
            event->cause = file.latest_merged.second;
        if (entry.party.connection) {
            const Party party = party_of(entry.party);
            event->connection = party.connection;
            event->end = party.end;
        }
        report.add(*event);
    }

    void show(JoinedFile& file, const Entry& entry, std::unique_ptr<Finding>& finding) {
        report.add(file.aligned(entry.stamp), std::move(*finding),
                   entry.party.connection ? std::optional{party_of(entry.party)} : std::nullopt);
    }

    void show(JoinedFile& file, const Entry& entry, Retransmission) {
        std::uint32_t& capture = entry.party.joined().capture;
        if (capture == 0) capture = file.number;
        if (capture == file.number)
            report.add_retransmission(file.aligned(entry.stamp), party_of(entry.party));
    }

    // Only the receiver's own trace can show a loss. A capture may just have missed the packet.
    std::optional<Finding> find_loss(Crossing& crossing) {
        const JoinedConnection::End receiver = crossing.sender.peer().state();
        if (receiver.trace == 0 || receiver.is_shared || crossing.is_in(receiver.trace)) return std::nullopt;
        // A trace that holds both ends has each message once, as it was sent.
        if (crossing.sender.state().trace == receiver.trace || std::exchange(crossing.is_judged, true))
            return std::nullopt;
        const bool is_for_receiver =
            !crossing.datagram_qp || (crossing.datagram_qp == receiver.datagram_qp &&
                                      crossing.datagram_qp != roce::multicast_qp_number);
        if (!is_for_receiver) return std::nullopt;
        if (receiver.latest_received > crossing.serial) {
            return rules::lost.finding(fmt::format(
                "{} never got this from {}: its trace has later messages only", the_receiver, the_sender));
        }
        const JoinedFile& trace = file_of(receiver.trace);
        crossing.is_judged = trace.is_read() && trace.unmatched.empty();
        if (!crossing.is_judged || trace.stops_early) return std::nullopt;
        return (crossing.may_come_after_exit ? rules::after_exit : rules::lost)
            .finding(fmt::format("{} never got this from {}: its trace ends without it", the_receiver,
                                 the_sender));
    }

    void retire_oldest() {
        const std::shared_ptr<Crossing> crossing = crossings_.take_oldest();
        if (crossing->message) return;
        if (auto finding = find_loss(*crossing))
            report_late(*crossing, {crossing->shown.frame, crossing->shown_at}, std::move(*finding));
    }

    void report_late(const Crossing& crossing, const Stamp& stamp, Finding finding) {
        finding.about = crossing.shown;
        finding.culprit.reset();
        report.add(stamp, std::move(finding), party_of(crossing.sender));
    }

    [[nodiscard]] JoinedFile& file_of(std::uint32_t number) const { return *files.at(number - 1); }

    std::size_t window_;
    std::size_t used_ = 0;
    Crossings crossings_;
    Recent<std::pair<std::uint32_t, std::uint64_t>, std::shared_ptr<FileConnection>> connections_{
        most_file_connections};
    Recent<std::size_t, FileEnd> qps_{most_file_connections};
};

void JoinedFile::read_packet() {
    if (const auto packet = capture_->next()) return decoder_.feed(*packet);
    if (const Ending ending = capture_->ending(); ending && *ending) {
        stops_early = true;
        decoder_.cut_short(**ending);
    }
    decoder_.finish();
}

void JoinedFile::on_message(const Message& message) {
    if (!is_recognisable(message)) {
        if (std::exchange(has_cut_messages_, true)) return;
        return on_finding(
            message.stamp,
            rules::cut_short.finding(fmt::format("the snap length of file {} leaves too little of some "
                                                 "messages to join them; decode it alone to see those",
                                                 number)),
            std::nullopt);
    }
    constexpr std::size_t cost_of_texts = 256;
    const std::size_t cost =
        sizeof(KeptMessage) + cost_of_texts + message.bytes.size() + message.fields.size() * sizeof(Field);
    joiner_.add(*this, {message.stamp, {}, cost, std::make_unique<KeptMessage>(message)},
                Party{message.connection, message.sender});
}

void JoinedFile::on_event(const Event& event) {
    stops_early |= event.op == "stop";
    const std::size_t cost = sizeof(Event) + 2 * (event.op.size() + event.summary.size()) +
                             event.details.size() * sizeof(Event::Detail);
    joiner_.add(*this, {event.stamp, {}, cost, std::make_unique<Event>(event)},
                event.connection ? std::optional{Party{*event.connection, event.end}} : std::nullopt);
}

void JoinedFile::on_finding(const Stamp& stamp, const Finding& finding, const std::optional<Party>& party) {
    joiner_.add(*this, {stamp, {}, sizeof(Finding) + finding.text.size(), std::make_unique<Finding>(finding)},
                party);
}

void JoinedFile::on_retransmission(const Stamp& stamp, const Party& party) {
    joiner_.add(*this, {stamp, {}, 0, Retransmission{}}, party);
}

void describe_clock(Report& report, std::uint32_t file, const FileClock& clock) {
    const Stamp start{{file, 0}};
    if (!clock.is_related) {
        report.add(start,
                   rules::unrelated.finding(fmt::format(
                       "file {} shares no message with another, so its clock is taken as it is", file)));
    } else if (clock.ahead != Duration{0}) {
        report.add(start, rules::clock_offset.finding(fmt::format(
                              "the clock of file {} is {} s {}, and its times have been corrected", file,
                              seconds(abs(clock.ahead)), clock.ahead.count() > 0 ? "ahead" : "behind")));
    }
}

}  // namespace

Result<void, Refusal> decode_joined(std::span<const Source> sources, Sink& sink, std::size_t window) {
    const auto clocks = align_clocks(sources);
    if (!clocks) return failure(clocks.error());
    Joiner joiner{sink, window};
    std::vector<std::string> names;
    for (const Source& source : sources) {
        const std::size_t index = names.size();
        auto capture = CaptureFile::open(source.read);
        if (!capture) return failure(Refusal{index, capture.error()});
        joiner.files.push_back(
            std::make_unique<JoinedFile>(joiner, index + 1, std::move(*capture), sink.wants_fields()));
        joiner.files.back()->shift = clocks->at(index).shift;
        names.push_back(source.name);
    }
    sink.on_files(names);
    for (const auto& file : joiner.files)
        describe_clock(joiner.report, file->number, clocks->at(file->number - 1));
    joiner.run();
    return {};
}

}  // namespace weft::decode
