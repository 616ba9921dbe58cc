// The counters of a run's processes, in a file of the process that watches the run. They outlast a kill.
#pragma once

#include "core/base/system.hpp"
#include "core/queues/snapshot.hpp"

namespace weft::host {

class Ledger {
public:
    struct alignas(64) Entry {
        stats::Overview process;  // Only the totals change, and atomically.
        bool has_reported;        // The process has written to `stat.file` itself.
    };

    static Result<Ledger> create();
    // Takes a new entry of the ledger that has this `address`. It returns null if that cannot be reached.
    static Entry* join(const std::string& address);

    [[nodiscard]] const std::string& address() const { return address_; }
    [[nodiscard]] std::span<const Entry> entries() const;

private:
    struct Pages {
        std::uint64_t token;
        std::atomic<std::uint64_t> joined;
        std::array<Entry, 1 << 14> entries;  // All later processes share the last.
    };

    static Result<Pages*> map(const sys::Descriptor& file);

    sys::Descriptor file_;
    Pages* pages_ = nullptr;  // The mapping is never released.
    std::string address_;
};

}  // namespace weft::host
