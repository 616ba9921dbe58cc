// What the checker remembers: the application's objects and outstanding requests, and where it made them.
#pragma once

#include <deque>
#include <map>

#include "mpa/crc32c.hpp"
#include "provider/check/reporter.hpp"
#include "provider/verbs/objects.hpp"

namespace weft::provider::check {

struct ObjectRecord {
    Kind kind{};
    std::uint64_t serial = 0;
    Backtrace created = nullptr;
    bool is_inherited = false;  // A forked child has the object from its parent.
};

// A posted send request or receive.
struct Posted {
    std::uint64_t id = 0;
    std::vector<Sge> sges;
    Backtrace where = nullptr;

    [[nodiscard]] bool uses(Key key) const {
        return std::ranges::any_of(sges, [&](const Sge& sge) { return sge.key == key && sge.length != 0; });
    }
};

// A send request is tracked until its slot is reclaimed.
struct PostedSend : Posted {
    SendQueue::Position position = 0;
    Operation operation{};
    bool signaled = false;
    std::optional<Key> invalidates;  // The request invalidates this local key.
    // These are the bytes that the request sends, for as long as they must not change.
    std::vector<MutableBytes> watched;
    mpa::Crc32c::Field checksum{};
};

struct QpRecord;

struct ReceiveRecord {
    std::deque<Posted> posted;
    Backtrace last_post = nullptr;
    std::set<QpRecord*> users;
};

struct CqRecord {
    Cq* cq = nullptr;
    // Completions to come from signaled requests and from its QPs' own receives.
    std::uint64_t promised = 0;
    std::map<const ReceiveQueue*, std::size_t> srq_users;  // How many of each SRQ's QPs complete here.
};

struct QpRecord {
    Qp* qp = nullptr;
    Backtrace created = nullptr;
    std::deque<PostedSend> sends;
    // The application may have learnt from the peer that the requests before this one have arrived.
    SendQueue::Position answered = 0;
    SendQueue::Position after_last_local = 0;
    CqRecord* send_cq = nullptr;
    CqRecord* receive_cq = nullptr;
    ReceiveRecord* receives = nullptr;

    [[nodiscard]] std::uint32_t number() const { return qp->core.number(); }
    [[nodiscard]] bool has_srq() const { return qp->srq.get() != nullptr; }
    [[nodiscard]] bool can_receive() const {
        return qp->core.state() >= IBV_QPS_RTR && qp->core.state() != IBV_QPS_ERR;
    }
    [[nodiscard]] bool is_retired(const PostedSend& send) const {
        return send.position < qp->core.sends().retired();
    }
    PostedSend* find(SendQueue::Position position) {
        const std::uint64_t index = sends.empty() ? 0 : position - sends.front().position;
        return index < sends.size() ? &sends[index] : nullptr;
    }
};

// The tracker only records events, and leaves all checks to the rules.
class Tracker : NonMovable {
public:
    void add(Kind kind, Object& object);
    void remove(Kind kind, Object& object);
    // The result is null while the QP is being created or destroyed.
    QpRecord* find(QpId id);
    QpRecord* find(const weft::QueuePair& qp) { return find(qp.identity().qp); }
    QpRecord* owner_of(const SendQueue* queue);
    [[nodiscard]] Backtrace creation_of(Object& object) const;

    PostedSend& add_send(QpRecord& record, SendQueue::Position position, const SendRequest& request);
    void add_receive(QpRecord* record, const ReceiveQueue& queue, const ibv_recv_wr& request);
    static void complete_receive(QpRecord& record, std::uint64_t id);
    static void discard_requests(QpRecord& record);

    Backtraces backtraces;
    std::unordered_map<Object*, ObjectRecord> objects;
    std::map<QpId, QpRecord> qps;
    std::unordered_map<const CompletionQueue*, CqRecord> cqs;
    std::unordered_map<const ReceiveQueue*, ReceiveRecord> receive_queues;

private:
    void add_qp(Qp& qp, Backtrace created);
    void remove_qp(QpRecord& record);

    std::unordered_map<const SendQueue*, QpId> send_queues_;
    std::uint64_t last_serial_ = 0;
};

std::string_view name_of(Operation operation);

}  // namespace weft::provider::check
