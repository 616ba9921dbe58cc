// Hands snapshots out: to `weft stat` whenever it asks, and to a file at exit. The same mailbox takes the
// changes of `weft ctl`.
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <climits>

#include "core/base/system.hpp"
#include "core/base/thread.hpp"
#include "provider/engine/device.hpp"
#include "provider/host/ledger.hpp"
#include "provider/stat/stat.hpp"

namespace weft::provider::stats {
namespace {

using weft::stats::Mailbox;
using weft::stats::Snapshot;

struct Publisher {
    std::string final_file;
    std::string ledger;
    ApplyChange apply = nullptr;
    host::Ledger::Entry* entry = nullptr;
    std::optional<Instant> first_use;
    sys::Descriptor file;
    ino_t inode = 0;
    Mailbox* mailbox = nullptr;
};

Publisher* publisher = nullptr;  // It is never destroyed, like the device.

Snapshot take_snapshot() {
    Snapshot snapshot = collect();
    const std::chrono::nanoseconds age = Clock::now() - publisher->first_use.value_or(Instant{});
    snapshot.process.nanoseconds = static_cast<std::uint64_t>(age.count());
    return snapshot;
}

ino_t inode_of(const sys::Descriptor& file) {
    struct stat status{};
    (void)sys::call(SYS_fstat, file.get(), &status);
    return status.st_ino;
}

// Returns the snapshot's size, or 0 on failure.
std::uint32_t write_snapshot() try {
    auto lock = Device::get().worker().lock(true);
    Snapshot snapshot = take_snapshot();
    if (publisher->mailbox->wants_resources) snapshot.resources = collect_resources();
    lock.unlock();
    const std::vector<std::byte> bytes = snapshot.emit();
    // The application may have closed the descriptor behind the shim's back, and its number be another
    // file's.
    if (inode_of(publisher->file) != publisher->inode) return 0;
    const auto written =
        sys::call(SYS_pwrite64, publisher->file.get(), bytes.data(), bytes.size(), Mailbox::snapshot_offset);
    return written == static_cast<long>(bytes.size()) ? static_cast<std::uint32_t>(bytes.size()) : 0;
} catch (const std::bad_alloc&) {
    return 0;
}

void make_change(Mailbox& mailbox) try {
    const auto done = Change::parse(mailbox.read_text()).and_then([](const Change& change) {
        const auto lock = Device::get().worker().lock(true);
        return publisher->apply(change);
    });
    mailbox.write_text(done ? "" : done.error());
} catch (const std::bad_alloc&) {
    mailbox.write_text("has run out of memory");
}

void join_ledger() {
    publisher->entry = host::Ledger::join(publisher->ledger);
    if (publisher->entry == nullptr) return;
    weft::stats::Overview& lasting = publisher->entry->process;
    const weft::stats::Overview own = collect().process;
    std::tie(lasting.pid, lasting.program, lasting.protocol, lasting.transport) =
        std::tie(own.pid, own.program, own.protocol, own.transport);
    QueuePair::lasting_counters = &lasting.totals;
}

void* answer_for_ever(void* argument) {
    pthread_setname_np(pthread_self(), Mailbox::file_name);
    Mailbox& mailbox = *static_cast<Mailbox*>(argument);
    for (;;) {
        const std::uint32_t asked = mailbox.asked;
        if (asked == mailbox.answered) {
            (void)sys::call(SYS_futex, &mailbox.asked, FUTEX_WAIT, asked, nullptr);
            continue;
        }
        if (mailbox.has_change.exchange(false)) {
            make_change(mailbox);
        } else {
            mailbox.snapshot_size = write_snapshot();
        }
        mailbox.answered = asked;
        (void)sys::call(SYS_futex, &mailbox.answered, FUTEX_WAKE, INT_MAX);
    }
}

Result<> open_mailbox() {
    if (!sys::may_grow_file_to(Mailbox::snapshot_offset)) return failure(std::errc::file_too_large);
    auto file = sys::open_with(SYS_memfd_create, Mailbox::file_name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (!file) return failure(file.error());
    WEFT_TRY(sys::call(SYS_fchmod, file->get(), S_IRUSR | S_IWUSR));
    WEFT_TRY(sys::call(SYS_ftruncate, file->get(), Mailbox::snapshot_offset));
    // Without the seal, whoever opens the file could shrink it under our mapping.
    WEFT_TRY(sys::call(SYS_fcntl, file->get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL));
    const auto page =
        sys::call(SYS_mmap, nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file->get(), 0L);
    if (!page) return failure(page.error());
    publisher->mailbox = pointer_from<Mailbox>(static_cast<std::uint64_t>(*page));
    publisher->mailbox->version = Mailbox::current_version;
    publisher->inode = inode_of(*file);
    publisher->file = std::move(*file);
    return start_quiet_thread(answer_for_ever, publisher->mailbox);
}

void close_mailbox() {
    if (publisher->mailbox == nullptr) return;
    (void)sys::call(SYS_munmap, std::exchange(publisher->mailbox, nullptr), sizeof(Mailbox));
    if (inode_of(publisher->file) != publisher->inode) publisher->file.release();
    publisher->file.close();
}

Result<> append(const std::string& path, const std::string& line) {
    const auto file = sys::open_with(SYS_openat, AT_FDCWD, path.c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (!file) return failure(file.error());
    const auto end = static_cast<std::uint64_t>(sys::call(SYS_lseek, file->get(), 0L, SEEK_END).value_or(0));
    if (!sys::may_grow_file_to(end + line.size())) return failure(std::errc::file_too_large);
    // The line goes in one write, so that processes that end together do not mix their lines.
    const auto written = sys::call(SYS_write, file->get(), line.data(), line.size());
    if (written == static_cast<long>(line.size())) return {};
    return failure(written ? std::errc::no_space_on_device : written.error());
}

}  // namespace

void prepare(const Settings& settings, std::string ledger, ApplyChange apply) {
    publisher = new Publisher{.final_file = settings.stat.file, .ledger = std::move(ledger), .apply = apply};
    // The program may change its directory before it exits.
    std::array<char, PATH_MAX> directory{};
    if (!settings.stat.file.empty() && !settings.stat.file.starts_with('/') &&
        sys::call(SYS_getcwd, directory.data(), directory.size())) {
        publisher->final_file = fmt::format("{}/{}", directory.data(), settings.stat.file);
    }
    pthread_atfork(nullptr, nullptr, [] {
        close_mailbox();
        publisher->first_use.reset();
        publisher->entry = nullptr;
        QueuePair::lasting_counters = nullptr;
    });
}

bool note_use() {
    if (publisher->first_use) return false;
    publisher->first_use = Clock::now();
    reset_counters();  // A forked child has copies of its parent's counters.
    if (!publisher->ledger.empty()) join_ledger();
    if (!Device::get().settings().stat.live) return true;
    if (const auto opened = open_mailbox(); !opened) {
        close_mailbox();
        log::info("`weft stat` will not see this process: {}", log::describe(opened.error()));
    }
    return true;
}

bool reports_at_exit() { return publisher != nullptr && !publisher->final_file.empty(); }

void finish() {
    if (!reports_at_exit() || !publisher->first_use) return;
    if (publisher->entry != nullptr) publisher->entry->has_reported = true;
    const auto appended = append(publisher->final_file, to_json({}, take_snapshot()));
    if (!appended)
        log::error("stat.file: cannot write '{}': {}", publisher->final_file,
                   log::describe(appended.error()));
}

}  // namespace weft::provider::stats
