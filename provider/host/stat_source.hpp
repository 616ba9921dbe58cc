// Asks a running process for snapshots and changes, through its mailbox.
#pragma once

#include <memory>

#include "core/base/interface.hpp"
#include "core/base/system.hpp"
#include "core/queues/snapshot.hpp"

namespace weft::stats {

struct Trouble {
    std::string text;
    bool has_ended = false;  // The process has exited, or become another program.
};

class Source : NonMovable {
public:
    static Result<std::unique_ptr<Source>, Trouble> open(int pid);
    // The processes with a mailbox that this user may open.
    static std::vector<int> find_all();

    Source(int pid, std::string path, sys::Descriptor file, Mailbox* mailbox)
        : pid_(pid), path_(std::move(path)), file_(std::move(file)), mailbox_(mailbox) {}
    ~Source();

    Result<Snapshot, Trouble> ask(bool with_resources = false);
    // Returns once the change holds. `text` is what `Change::parse` reads.
    Result<void, Trouble> change(std::string_view text);

private:
    Result<void, Trouble> take_turn();
    Result<void, Trouble> knock();
    template <typename Ready>
    Result<void, Trouble> await(Ready ready);
    Result<Snapshot, Trouble> exchange();

    int pid_;
    std::string path_;
    sys::Descriptor file_;
    Mailbox* mailbox_;
};

}  // namespace weft::stats
