// The rules about the buffers of outstanding requests.
//
// weft often sends a request before the post returns, and a card does not. So a buffer counts as in use until
// the application can know better: from a completion, or from the peer's answer.
#include "provider/check/rules.hpp"

namespace weft::provider::check {
namespace {

// Checksums are taken under the lock, and peers time out if it is held for long.
constexpr std::uint64_t watched_at_each_end = 2 << 20;

std::vector<MutableBytes> ends_of(std::vector<MutableBytes> spans) {
    std::uint64_t length = 0;
    for (const MutableBytes span : spans) length += span.size();
    if (length <= 2 * watched_at_each_end) return spans;
    std::vector<MutableBytes> ends;
    for (const std::uint64_t start : {std::uint64_t{0}, length - watched_at_each_end}) {
        std::uint64_t offset = 0;
        for (const MutableBytes span : spans) {
            const std::uint64_t from = std::max(start, offset);
            const std::uint64_t to = std::min(start + watched_at_each_end, offset + span.size());
            if (from < to) ends.push_back(span.subspan(from - offset, to - from));
            offset += span.size();
        }
    }
    return ends;
}

// Returns nothing unless all of the spans are mapped.
std::optional<mpa::Crc32c::Field> checksum_of(std::span<const MutableBytes> spans) {
    mpa::Crc32c crc;
    for (const MutableBytes span : spans) {
        if (!AddressSpace::fault_in(span, false)) return std::nullopt;
        crc.add(span);
    }
    return crc.field();
}

// The result is empty if a key is bad.
std::vector<MutableBytes> spans_of(const Posted& request, Accessor who) {
    std::vector<MutableBytes> spans;
    for (const Sge& sge : request.sges) {
        auto extent = Device::get().memory().check_access(sge.key, sge.iova, sge.length, local_read, who);
        if (!extent) return {};
        while (!extent->empty()) spans.push_back(extent->take_span());
    }
    return spans;
}

// The watch tells if another mapping has taken the place of the one that was registered.
std::optional<MutableBytes> first_unmapped_span(const Posted& request, Accessor who) {
    std::optional<MutableBytes> unmapped;
    for (const Sge& sge : request.sges) {
        auto extent = Device::get().memory().check_access(sge.key, sge.iova, sge.length, local_read, who);
        if (!extent) return std::nullopt;
        while (!unmapped && !extent->empty()) {
            const PageWatch& watch = extent->region().watch;
            const MutableBytes span = extent->take_span();
            const auto mapped = Device::get().address_space().check(span, true);
            if (mapped == failure(std::errc::bad_address) || !watch.begin_access(span, true)) unmapped = span;
        }
    }
    return unmapped;
}

bool is_on_demand(const Sge& sge) {
    const Region* region = Device::get().memory().find(sge.key);
    return region != nullptr && (region->access & IBV_ACCESS_ON_DEMAND) != 0;
}

std::string name_of(const QpRecord& record, const PostedSend& send) {
    return fmt::format("{} {:#x} of QP {}", check::name_of(send.operation), send.id, record.number());
}

}  // namespace

void BufferRules::on_posted(QpRecord& record, PostedSend& send) {
    weft::QueuePair& qp = record.qp->core;
    unanswered.insert(qp.identity().qp);
    if (send.operation != Operation::send && send.operation != Operation::write) return;
    // An earlier local request may yet change what this one's keys mean.
    if (qp.state() == IBV_QPS_ERR || record.after_last_local > qp.sends().retired()) return;
    if (!reporter.wants(Finding::buffer_changed) && !reporter.wants(Finding::unmapped)) return;
    std::vector<MutableBytes> spans = ends_of(spans_of(send, qp.identity()));
    if (const auto checksum = checksum_of(spans)) {
        send.watched = std::move(spans);
        send.checksum = *checksum;
    }
}

void BufferRules::verify(const QpRecord& record, PostedSend& send) {
    if (send.watched.empty()) return;
    const auto checksum = checksum_of(send.watched);
    if (checksum == send.checksum) return;
    reporter.report(checksum ? Finding::buffer_changed : Finding::unmapped,
                    fmt::format("the buffer at {} of {} was {} before its completion",
                                static_cast<void*>(send.watched.front().data()), name_of(record, send),
                                checksum ? "changed" : "unmapped"),
                    {{"it was posted", send.where}});
    send.watched.clear();
}

void BufferRules::on_answered(QpRecord& record) {
    if (record.sends.empty()) return;
    record.answered = std::max(record.answered, record.sends.front().position);
    while (PostedSend* send = record.find(record.answered)) {
        verify(record, *send);
        send->watched.clear();
        ++record.answered;
    }
}

// An answer need not come on the QP that asked.
void BufferRules::on_receive_polled() {
    for (const QpId id : std::exchange(unanswered, {})) {
        if (QpRecord* record = tracker.find(id)) on_answered(*record);
    }
}

void BufferRules::on_deregistering(const Region& region, Backtrace here) {
    const auto report = [&](const std::string& user, const Posted& request) {
        reporter.report(Finding::deregistered,
                        fmt::format("region {:#x} was deregistered before the completion of {}",
                                    number(region.key), user),
                        {{"it was deregistered", here}, {"the request was posted", request.where}});
    };
    for (auto& [id, record] : tracker.qps) {
        for (PostedSend& send : record.sends) {
            if (!send.uses(region.key)) continue;
            send.watched.clear();
            const bool is_awaited = send.signaled && send.position >= record.answered;
            if (record.qp->core.state() == IBV_QPS_ERR || (record.is_retired(send) && !is_awaited)) continue;
            report(name_of(record, send), send);
        }
    }
    for (const auto& [queue, receives] : tracker.receive_queues) {
        const auto user = std::ranges::find_if(receives.users, &QpRecord::can_receive);
        if (user == receives.users.end()) continue;
        const auto receive =
            std::ranges::find_if(receives.posted, [&](const Posted& each) { return each.uses(region.key); });
        if (receive == receives.posted.end()) continue;
        report(fmt::format("receive {:#x} of QP {}", receive->id, (*user)->number()), *receive);
    }
}

// Reports an unmapped receive buffer. No message has touched it, but one could have.
void BufferRules::on_destroying(const QpRecord& record) {
    if (!record.can_receive() || record.receives->users.size() != 1) return;
    const Accessor who{record.qp->core.receives().pd(), record.qp->core.identity().qp};
    for (const Posted& receive : record.receives->posted) {
        if (std::ranges::any_of(receive.sges, is_on_demand)) continue;
        if (const auto span = first_unmapped_span(receive, who)) {
            return reporter.report(
                Finding::unmapped,
                fmt::format("the buffer at {} of receive {:#x} was unmapped before QP {} was destroyed",
                            static_cast<void*>(span->data()), receive.id, record.number()),
                {{"it was posted", receive.where}, {"the QP was destroyed", tracker.backtraces.here()}});
        }
    }
}

}  // namespace weft::provider::check
