#include "provider/host/stat_source.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "core/base/time.hpp"

namespace weft::stats {
namespace {

constexpr std::chrono::seconds answer_timeout{10};
constexpr timespec poll_interval{.tv_sec = 0, .tv_nsec = 20'000'000};

// The numbers among a directory's entries, in order.
Result<std::vector<int>> numbers_in(const std::string& path) {
    const std::unique_ptr<DIR, int (*)(DIR*)> directory{opendir(path.c_str()), closedir};
    if (!directory) return failure(static_cast<std::errc>(errno));
    std::vector<int> numbers;
    while (const dirent* entry = readdir(directory.get())) {
        if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9') numbers.push_back(std::atoi(entry->d_name));
    }
    std::ranges::sort(numbers);
    return numbers;
}

std::string start_of(const std::string& path) {
    const auto file = sys::open_with(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_CLOEXEC);
    std::array<char, 256> text{};
    if (file) (void)sys::call(SYS_read, file->get(), text.data(), text.size() - 1);
    return text.data();
}

// The file holds "PID (NAME) STATE ...".
bool has_state(const std::string& directory, std::string_view letter) {
    const std::string line = start_of(directory + "/stat");
    const std::size_t name_end = line.rfind(") ");
    return name_end != std::string::npos && line.compare(name_end + 2, 1, letter) == 0;
}

// Once the main thread has exited, only the directories of the others show the process's descriptors.
std::string directory_of(int pid) {
    std::string process = fmt::format("/proc/{}", pid);
    if (!has_state(process, "Z")) return process;
    for (const int thread : numbers_in(process + "/task").value_or(std::vector<int>{})) {
        if (thread != pid) return fmt::format("{}/task/{}", process, thread);
    }
    return process;
}

// A `weft stat` has mailboxes open too. Only it opens them with O_NONBLOCK.
bool is_opened_by_stat(const std::string& directory, int fd) {
    const std::string info = start_of(fmt::format("{}/fdinfo/{}", directory, fd));
    constexpr std::string_view label = "flags:";
    const std::size_t at = info.find(label);
    return at == std::string::npos || (std::strtol(&info[at + label.size()], nullptr, 8) & O_NONBLOCK) != 0;
}

// Returns the mailbox's path within the process's /proc directory, or "" if it has no mailbox.
Result<std::string> mailbox_path(int pid) {
    const std::string directory = directory_of(pid);
    const auto descriptors = numbers_in(directory + "/fd");
    if (!descriptors) return failure(descriptors.error());
    const std::string wanted = fmt::format("/memfd:{} (deleted)", Mailbox::file_name);
    for (const int fd : *descriptors) {
        const std::string path = fmt::format("/fd/{}", fd);
        std::array<char, 64> target{};
        const auto size =
            sys::call(SYS_readlinkat, AT_FDCWD, (directory + path).c_str(), target.data(), target.size() - 1);
        if (size && target.data() == wanted && !is_opened_by_stat(directory, fd)) return path;
        if (!size && size.error() == std::errc::permission_denied) return failure(size.error());
    }
    return "";
}

// A tracer's stop, which is 't', may last only a moment.
bool is_stopped(int pid) { return has_state(directory_of(pid), "T"); }

auto trouble(int pid, std::string_view what, bool has_ended = false) {
    return failure(Trouble{fmt::format("process {} {}", pid, what), has_ended});
}

auto cannot_open(int pid, std::errc error) {
    if (error == std::errc::no_such_file_or_directory) return trouble(pid, "does not exist", true);
    if (error == std::errc::permission_denied)
        return trouble(pid, "is not yours: only its owner may see or change it");
    return trouble(pid, "cannot be read: " + log::describe(error));
}

}  // namespace

std::vector<int> Source::find_all() {
    std::vector<int> pids = numbers_in("/proc").value_or(std::vector<int>{});
    std::erase_if(pids, [](int pid) { return mailbox_path(pid).value_or("").empty(); });
    return pids;
}

Result<std::unique_ptr<Source>, Trouble> Source::open(int pid) {
    const auto path = mailbox_path(pid);
    if (!path) return cannot_open(pid, path.error());
    if (path->empty()) {
        return trouble(
            pid, "has not opened a device, or has stat.live off; `weft stat` lists those that can be seen",
            true);
    }
    auto file = sys::open_with(SYS_openat, AT_FDCWD, (directory_of(pid) + *path).c_str(),
                               O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (!file) return cannot_open(pid, file.error());
    // The process chooses what is behind its descriptor. A sealed file cannot lose the page that we map.
    std::uint32_t version = 0;
    struct stat status{};
    if ((sys::call(SYS_fcntl, file->get(), F_GET_SEALS).value_or(0) & F_SEAL_SHRINK) == 0 ||
        fstat(file->get(), &status) != 0 || status.st_size < off_t{sizeof(Mailbox)} ||
        pread(file->get(), &version, sizeof version, 0) != sizeof version || version == 0) {
        return trouble(pid, "has yet to finish opening its device", true);
    }
    if (version != Mailbox::current_version) {
        return trouble(pid, "runs another version of weft: use the `weft stat` of that one");
    }
    void* page = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file->get(), 0);
    if (page == MAP_FAILED) return cannot_open(pid, static_cast<std::errc>(errno));
    return std::make_unique<Source>(pid, *path, std::move(*file), static_cast<Mailbox*>(page));
}

Source::~Source() { munmap(mailbox_, sizeof(Mailbox)); }

// `ready` is given what the mailbox has answered so far.
template <typename Ready>
Result<void, Trouble> Source::await(Ready ready) {
    const Instant deadline = Clock::now() + answer_timeout;
    for (;;) {
        const std::uint32_t answered = mailbox_->answered;
        if (ready(answered)) return {};
        struct stat ours{};
        struct stat theirs{};
        if (fstat(file_.get(), &ours) != 0 || ::stat((directory_of(pid_) + path_).c_str(), &theirs) != 0 ||
            ours.st_ino != theirs.st_ino) {
            return trouble(pid_, "has ended", true);
        }
        if (is_stopped(pid_)) return trouble(pid_, "is stopped, and cannot answer until it continues");
        if (Clock::now() > deadline) {
            return trouble(pid_, fmt::format("has not answered in {} s: is a debugger holding it?",
                                             answer_timeout.count()));
        }
        (void)sys::call(SYS_futex, &mailbox_->answered, FUTEX_WAIT, answered, &poll_interval);
    }
}

// An earlier caller may have left without its answer.
Result<void, Trouble> Source::take_turn() {
    return await([&](std::uint32_t answered) {
        return flock(file_.get(), LOCK_EX | LOCK_NB) == 0 && answered == mailbox_->asked;
    });
}

Result<void, Trouble> Source::knock() {
    const std::uint32_t question = ++mailbox_->asked;
    (void)sys::call(SYS_futex, &mailbox_->asked, FUTEX_WAKE, 1);
    return await([&](std::uint32_t answered) { return answered == question; });
}

Result<Snapshot, Trouble> Source::ask(bool with_resources) {
    auto snapshot = take_turn().and_then([&] {
        mailbox_->wants_resources = with_resources;
        return exchange();
    });
    flock(file_.get(), LOCK_UN);
    return snapshot;
}

Result<void, Trouble> Source::change(std::string_view text) {
    if (text.size() >= mailbox_->text.size()) return trouble(pid_, "cannot take so long a change: split it");
    auto done = take_turn().and_then([&] {
        mailbox_->write_text(text);
        mailbox_->has_change = true;
        auto answered = knock();
        mailbox_->has_change = false;  // A change that has not been taken up must not strike later.
        return answered;
    });
    if (done && mailbox_->text.front() != '\0') done = trouble(pid_, log::printable(mailbox_->read_text()));
    flock(file_.get(), LOCK_UN);
    return done;
}

Result<Snapshot, Trouble> Source::exchange() {
    WEFT_TRY(knock());

    // A size costs the process nothing to claim, so a large one must be backed by pages of its own.
    constexpr std::size_t taken_on_trust = 16 << 20;
    struct stat status{};
    (void)fstat(file_.get(), &status);
    const std::size_t backed = static_cast<std::size_t>(status.st_blocks) * S_BLKSIZE;
    std::vector<std::byte> bytes(
        std::min<std::size_t>(mailbox_->snapshot_size, std::max(backed, taken_on_trust)));
    const ssize_t size = pread(file_.get(), bytes.data(), bytes.size(), Mailbox::snapshot_offset);
    auto snapshot = size == std::ssize(bytes) ? Snapshot::parse(bytes) : std::nullopt;
    if (!snapshot)
        return trouble(pid_, "could not write its counters: it lacks memory, or `ulimit -f` is too low");
    snapshot->process.pid = static_cast<std::uint32_t>(pid_);  // Its own PID differs in a container.
    return std::move(*snapshot);
}

}  // namespace weft::stats
