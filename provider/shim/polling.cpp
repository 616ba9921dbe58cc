// Tells the provider when a forked child waits for an rdma_cm channel. The child has no thread of weft's, and
// may make no other call before it expects a connection request.
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include <algorithm>
#include <cerrno>

#include "provider/shim/interpose.hpp"

namespace weft::shim {
namespace {

bool has_inherited_provider = false;

[[gnu::constructor]] void note_forks_for_polling() {
    pthread_atfork(nullptr, nullptr, [] { has_inherited_provider = provider() != nullptr; });
}

void note_watched(int fd) {
    if (claim_on(fd) != Claim::cm_channel || shares_parents_memory()) return;
    const int saved = errno;
    provider()->watching(fd);
    errno = saved;
}

void note_watched(const pollfd* entries, nfds_t count) {
    for (nfds_t i = 0; has_inherited_provider && i < count; ++i) note_watched(entries[i].fd);
}

void note_watched(const fd_set* readers, int count) {
    if (!has_inherited_provider || readers == nullptr) return;
    for (int fd = 0; fd < std::min(count, FD_SETSIZE); ++fd) {
        if (FD_ISSET(fd, readers)) note_watched(fd);
    }
}

}  // namespace

// `watched` names the descriptors, and `arguments` passes the parameters on.
#define WEFT_WATCH(name, watched, arguments, ...) \
    WEFT_INTERPOSE(int, name, __VA_ARGS__) {      \
        note_watched watched;                     \
        return next_##name() arguments;           \
    }

WEFT_WATCH(poll, (entries, count), (entries, count, timeout), pollfd* entries, nfds_t count, int timeout)
WEFT_WATCH(__poll_chk, (entries, count), (entries, count, timeout, size), pollfd* entries, nfds_t count,
           int timeout, size_t size)
WEFT_WATCH(ppoll, (entries, count), (entries, count, timeout, mask), pollfd* entries, nfds_t count,
           const timespec* timeout, const sigset_t* mask)
WEFT_WATCH(__ppoll_chk, (entries, count), (entries, count, timeout, mask, size), pollfd* entries,
           nfds_t count, const timespec* timeout, const sigset_t* mask, size_t size)
WEFT_WATCH(select, (readers, count), (count, readers, writers, others, timeout), int count, fd_set* readers,
           fd_set* writers, fd_set* others, timeval* timeout)
WEFT_WATCH(pselect, (readers, count), (count, readers, writers, others, timeout, mask), int count,
           fd_set* readers, fd_set* writers, fd_set* others, const timespec* timeout, const sigset_t* mask)

WEFT_INTERPOSE(int, epoll_ctl, int set, int operation, int fd, epoll_event* event) {
    if (has_inherited_provider && operation != EPOLL_CTL_DEL) note_watched(fd);
    return next_epoll_ctl()(set, operation, fd, event);
}

}  // namespace weft::shim
