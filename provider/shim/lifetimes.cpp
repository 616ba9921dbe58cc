// Watches the memory that glibc releases by itself: an ended thread's stack, and an unloaded library.
#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "provider/shim/interpose.hpp"
#include "provider/shim/memory.hpp"

namespace weft::shim {
namespace {

using Routine = void* (*)(void*);

// What a new thread is to run. It is not on the heap, because a thread's first `free` gives it an arena.
struct Start {
    std::atomic<Routine> routine;  // It is null while the entry is free.
    void* argument;
};
constinit std::array<Start, 256> starts{};

pthread_key_t stack_key;
bool has_stack_key;

[[gnu::tls_model("initial-exec")]] thread_local unsigned dlclose_depth;

void lose_own_stack(void* /*unused*/) {
    pthread_attr_t attributes;
    if (pages.empty() || pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    void* stack = nullptr;
    std::size_t size = 0;
    pthread_attr_getstack(&attributes, &stack, &size);
    pthread_attr_destroy(&attributes);
    lose_unseen(PageRange::around(address_of(stack), size));
}

void create_stack_key() {
    has_stack_key = pthread_key_create(&stack_key, lose_own_stack) == 0;
    pthread_atfork(nullptr, nullptr, [] {
        for (Start& start : starts) start.routine = nullptr;
    });
}

Start& take_start(Routine routine) {
    for (constexpr timespec pause{.tv_nsec = 100'000};; syscall(SYS_nanosleep, &pause, nullptr)) {
        for (Start& start : starts) {
            if (Routine none = nullptr; start.routine.compare_exchange_strong(none, routine)) return start;
        }
    }
}

void* run_thread(void* taken) {
    Start& start = *static_cast<Start*>(taken);
    void* argument = start.argument;
    const Routine routine = start.routine.exchange(nullptr);
    pthread_setspecific(stack_key, &stack_key);
    return routine(argument);
}

// Attributes without a stack give one that ends at address 0.
bool has_stack_of_its_own(const pthread_attr_t* attributes) {
    void* stack = nullptr;
    std::size_t size = 0;
    return attributes != nullptr && pthread_attr_getstack(attributes, &stack, &size) == 0 &&
           stack != nullptr && address_of(stack) + size != 0;
}

struct Library {
    std::uint64_t member;
    PageRange range;
};

int find_library(dl_phdr_info* info, std::size_t /*size*/, void* wanted) {
    Library& library = *static_cast<Library*>(wanted);
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;
    for (const auto& segment : std::span{info->dlpi_phdr, info->dlpi_phnum}) {
        if (segment.p_type != PT_LOAD) continue;
        start = std::min(start, info->dlpi_addr + segment.p_vaddr);
        end = std::max(end, info->dlpi_addr + segment.p_vaddr + segment.p_memsz);
    }
    if (library.member < start || library.member >= end) return 0;
    library.range = PageRange::around(start, end - start);
    return 1;
}

}  // namespace

// A stack that the program has supplied stays the program's when the thread ends.
WEFT_INTERPOSE(int, pthread_create, pthread_t* thread, const pthread_attr_t* attributes, Routine routine,
               void* argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_stack_key);
    if (!has_stack_key || has_stack_of_its_own(attributes))
        return next_pthread_create()(thread, attributes, routine, argument);
    Start& start = take_start(routine);
    start.argument = argument;
    const int error = next_pthread_create()(thread, attributes, run_thread, &start);
    if (error != 0) start.routine = nullptr;
    return error;
}

WEFT_INTERPOSE(int, dlclose, void* handle) {
    ++dlclose_depth;
    const int result = next_dlclose()(handle);
    --dlclose_depth;
    return result;
}

// Each library that dlclose really unloads calls this last, with an address of its own.
WEFT_INTERPOSE(void, __cxa_finalize, void* member) {
    next___cxa_finalize()(member);
    if (dlclose_depth == 0 || pages.empty()) return;
    Library library{address_of(member), {}};
    dl_iterate_phdr(find_library, &library);
    lose_unseen(library.range);
}

}  // namespace weft::shim
