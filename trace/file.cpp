#include "trace/file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>

#include "core/base/log.hpp"
#include "trace/pcapng.hpp"

namespace weft::trace {
namespace {

constexpr mode_t owner_only = 0600;  // A trace holds the program's data and keys.
constexpr std::string_view placeholder = "%p";
constexpr int most_names = 10'000;
// The reader of a pipe may have been started at the same moment, so it is given a little time.
constexpr timespec pause_for_reader{.tv_nsec = 20'000'000};
constexpr int most_pauses_for_reader = 500;

std::size_t start_of_last_part(const std::string& name) { return name.rfind('/') + 1; }

std::size_t find_placeholder(const std::string& name) {
    return name.find(placeholder, start_of_last_part(name));
}

// The infix goes before the extension, if there is one.
std::string with_infix(std::string name, const std::string& infix) {
    const std::size_t dot = name.rfind('.');
    return name.insert(dot != std::string::npos && dot > start_of_last_part(name) ? dot : name.size(), infix);
}

Blocks preamble() {
    Blocks blocks;
    append_preamble(blocks);
    return blocks;
}

auto cannot_write(const std::string& name, std::errc error) {
    const bool unread = error == std::errc::no_such_device_or_address;
    return failure(fmt::format("cannot write the trace to {}: {}", name,
                               unread ? "nothing reads from it" : log::describe(error)));
}

}  // namespace

Result<File> File::open(std::string name, int flags) {
    auto opened = sys::open_with(SYS_openat, AT_FDCWD, name.c_str(),
                                 flags | O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, owner_only);
    if (!opened) return failure(opened.error());
    struct stat status{};
    WEFT_TRY(sys::call(SYS_fstat, opened->get(), &status));
    WEFT_TRY(sys::call(SYS_fcntl, opened->get(), F_SETFL, 0));  // From now on, writing waits.
    File file;
    file.descriptor_ = std::move(*opened);
    file.name_ = std::move(name);
    file.type_ = S_ISREG(status.st_mode)    ? Type::regular
                 : S_ISFIFO(status.st_mode) ? Type::pipe
                                            : Type::device;
    return file;
}

// Where the file system has no locks, a file's size alone shows that it is taken.
bool File::lock() const {
    const auto locked = sys::call(SYS_flock, descriptor_.get(), LOCK_EX | LOCK_NB);
    return locked || locked.error() != std::errc::operation_would_block;
}

bool File::is_free() const {
    if (type_ == Type::device) return true;
    if (!lock()) return false;
    struct stat status{};
    (void)sys::call(SYS_fstat, descriptor_.get(), &status);
    return static_cast<std::size_t>(status.st_size) <= preamble().size();
}

Result<void, std::string> File::prepare(const std::string& name) {
    if (find_placeholder(name) != std::string::npos) {
        const std::string folder = name.substr(0, start_of_last_part(name)) + ".";
        const auto allowed = sys::call(SYS_faccessat, AT_FDCWD, folder.c_str(), W_OK | X_OK);
        if (!allowed) return cannot_write(name, allowed.error());
        return {};
    }
    // Opening a pipe and closing it again would send its reader away.
    if (struct stat status{}; stat(name.c_str(), &status) == 0 && S_ISFIFO(status.st_mode)) return {};

    auto file = open(name, 0);
    if (!file) {
        const bool full = file.error() == std::errc::no_space_on_device || file.error() == std::errc{EDQUOT};
        if (full) return {};  // That stops the trace, and not the program.
        return cannot_write(name, file.error());
    }
    if (file->type_ != Type::regular || !file->lock()) return {};
    (void)sys::call(SYS_ftruncate, file->descriptor_.get(), 0);
    (void)file->write(preamble());
    return {};
}

Result<File, std::string> File::claim(const std::string& name) {
    const std::string pid = std::to_string(getpid());
    std::string own = name;
    const std::size_t at = find_placeholder(name);
    if (at != std::string::npos) {
        own.replace(at, placeholder.size(), pid);
    } else {
        auto file = open(name, 0);
        for (int pauses = 0; pauses < most_pauses_for_reader; ++pauses) {
            if (file || file.error() != std::errc::no_such_device_or_address) break;
            (void)sys::call(SYS_nanosleep, &pause_for_reader, nullptr);
            file = open(name, 0);
        }
        if (!file) return cannot_write(name, file.error());
        if (file->is_free()) return std::move(*file);
        own = with_infix(name, "." + pid);
    }

    // After exec, and in containers, a process ID comes again.
    for (int number = 1;; ++number) {
        const std::string next = number == 1 ? own : with_infix(own, "-" + std::to_string(number));
        auto file = open(next, O_EXCL);
        if (file) return std::move(*file);
        if (file.error() != std::errc::file_exists || number == most_names)
            return cannot_write(next, file.error());
    }
}

// A pipe with no reader, and the limit on a file's size, each raise a signal that would end the program.
Result<long> File::write_some(ByteView bytes) const {
    const int number = type_ == Type::pipe ? SIGPIPE : SIGXFSZ;
    sigset_t fatal{};
    sigset_t before{};
    sigemptyset(&fatal);
    sigaddset(&fatal, number);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    const auto written = sys::call(SYS_write, descriptor_.get(), bytes.data(), bytes.size());
    if (!written &&
        (written.error() == std::errc::broken_pipe || written.error() == std::errc::file_too_large)) {
        const timespec at_once{};
        (void)sys::call(SYS_rt_sigtimedwait, &fatal, nullptr, &at_once, NSIG / 8);
    }
    if (sigismember(&before, number) == 0) pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
    return written;
}

Result<> File::write(ByteView blocks) {
    for (std::size_t done = 0; done < blocks.size();) {
        const auto written = write_some(blocks.subspan(done));
        if (written.value_or(0) > 0) {
            done += static_cast<std::size_t>(*written);
        } else if (written || written.error() != std::errc::interrupted) {
            size_ += whole_blocks_within(blocks, done);
            (void)sys::call(SYS_ftruncate, descriptor_.get(), size_);
            return failure(written ? std::errc::io_error : written.error());
        }
    }
    size_ += blocks.size();
    return {};
}

}  // namespace weft::trace
