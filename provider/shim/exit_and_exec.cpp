// Intercepts _exit, exec and daemon, which run no exit handler, so that completed requests are delivered.
#include <alloca.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "provider/shim/interpose.hpp"

namespace weft::shim {
namespace {

template <typename Leave>
int leave_by(Leave leave) {
    if (provider() == nullptr || shares_parents_memory()) return leave();
    provider()->leaving();
    const int result = leave();
    const int error = errno;
    provider()->staying();
    errno = error;
    return result;
}

using Words = char* const*;

// Passes execl's arguments to `exec` as an array, with the list at what follows their null pointer.
template <typename Exec>
int with_array_of(const char* first, va_list rest, Exec exec) {
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    for (const char* word = first; word != nullptr; word = va_arg(counting, const char*)) ++count;
    va_end(counting);
    auto* words = static_cast<char**>(alloca(count * sizeof(char*)));
    words[0] = const_cast<char*>(first);
    for (size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
    return exec(words, rest);
}

}  // namespace

// `arguments` passes the parameters on.
#define WEFT_LEAVE(name, arguments, ...)                          \
    WEFT_INTERPOSE(int, name, __VA_ARGS__) {                      \
        return leave_by([&] { return next_##name() arguments; }); \
    }

WEFT_LEAVE(execve, (path, words, variables), const char* path, Words words, Words variables)
WEFT_LEAVE(execv, (path, words), const char* path, Words words)
WEFT_LEAVE(execvp, (name, words), const char* name, Words words)
WEFT_LEAVE(execvpe, (name, words, variables), const char* name, Words words, Words variables)
WEFT_LEAVE(fexecve, (fd, words, variables), int fd, Words words, Words variables)
WEFT_LEAVE(execveat, (at, path, words, variables, flags), int at, const char* path, Words words,
           Words variables, int flags)
// The parent in daemon(3) calls _exit inside libc, where no library can see that.
WEFT_LEAVE(daemon, (keeps_directory, keeps_streams), int keeps_directory, int keeps_streams)

WEFT_INTERPOSE(void, _exit, int status) {
    leave_by([&] { return next__exit()(status), 0; });
}

WEFT_INTERPOSE(void, _Exit, int status) { shim__exit(status); }

#define WEFT_LEAVE_WITH_LIST(name, call)                                                                  \
    WEFT_INTERPOSE(int, name, const char* path, const char* first, ...) {                                 \
        va_list list;                                                                                     \
        va_start(list, first);                                                                            \
        const int result =                                                                                \
            with_array_of(first, list, [&](Words words, [[maybe_unused]] va_list rest) { return call; }); \
        va_end(list);                                                                                     \
        return result;                                                                                    \
    }

WEFT_LEAVE_WITH_LIST(execl, shim_execv(path, words))
WEFT_LEAVE_WITH_LIST(execlp, shim_execvp(path, words))
WEFT_LEAVE_WITH_LIST(execle, shim_execve(path, words, va_arg(rest, Words)))

}  // namespace weft::shim
