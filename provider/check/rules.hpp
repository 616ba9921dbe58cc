// The checker's rules, in four groups. Each reads the tracker, and gives its findings to the reporter.
#pragma once

#include "provider/check/tracker.hpp"

namespace weft::provider::check {

// These rules find unsignaled, cq-too-small and no-receive.
struct QueueRules {
    Tracker& tracker;
    Reporter& reporter;

    void on_send_queue_full(QpRecord& record);
    void on_promised(const CqRecord& record, Backtrace post);
    void on_overrun(const CqRecord& record);
    void on_no_receive(const QpRecord& record);
};

// These rules find buffer-changed, and memory that is deregistered or unmapped under an outstanding request.
struct BufferRules {
    Tracker& tracker;
    Reporter& reporter;
    std::set<QpId> unanswered{};  // These QPs have posted since their peers last answered.

    void on_posted(QpRecord& record, PostedSend& send);
    void verify(const QpRecord& record, PostedSend& send);
    // Something has come from the peer, which may tell the application that its requests have arrived.
    void on_answered(QpRecord& record);
    void on_receive_polled();
    void on_deregistering(const Region& region, Backtrace here);
    void on_destroying(const QpRecord& record);
};

// These rules explain refused accesses as deregistered, invalidated, unmapped or truncated-iova.
struct KeyRules {
    struct EndedKey {
        Finding finding{};
        std::string_view what;
        Backtrace where = nullptr;
        Backtrace registered = nullptr;
    };

    Tracker& tracker;
    Reporter& reporter;
    std::unordered_map<Key, Backtrace> valid_keys{};  // This says where each valid key was registered.
    std::unordered_map<Key, EndedKey> ended_keys{};
    std::deque<Key> ended_order{};

    void on_registered(const Region& region, Backtrace where);
    void on_invalidating(const Region& region, Accessor who, Invalidation how);
    void record_end(Key key, EndedKey ended);
    void on_refused(const MemoryAccess& access, AccessError error);
};

// These rules find unacknowledged and leak.
struct ObjectRules {
    Tracker& tracker;
    Reporter& reporter;
    bool has_refused_to_destroy = false;

    Result<> on_acknowledgements_overdue(Object& object, std::uint32_t missing);
    Result<> on_overdue(std::string_view what, Backtrace created, std::uint32_t missing);
    void on_abandoned(Object& object);
    void on_exit();
};

}  // namespace weft::provider::check
