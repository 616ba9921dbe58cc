#include "provider/check/backtrace.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <utility>

#include "core/base/bytes.hpp"
#include "core/base/interface.hpp"

// The linker's marks at the two ends of this library's code.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start, __etext;

namespace weft::provider::check {
namespace {

constexpr std::size_t most_frames = 24;

// clang-format off
#define WEFT_LIBDW_FUNCTIONS(X) \
    X(dwfl_begin) X(dwfl_end) X(dwfl_linux_proc_report) X(dwfl_report_end) X(dwfl_linux_proc_find_elf) \
    X(dwfl_build_id_find_debuginfo) X(dwfl_addrmodule) X(dwfl_module_addrname) X(dwfl_module_getsrc) \
    X(dwfl_lineinfo) X(dwfl_module_addrdie) X(dwarf_getscopes) X(dwarf_getscopes_die) X(dwarf_tag) \
    X(dwarf_diename) X(dwarf_attr) X(dwarf_formudata) X(dwarf_getsrcfiles) X(dwarf_filesrc)
// clang-format on

// libdw is loaded only for checking, so that no other run pays for it or depends on it.
struct Libdw {
#define WEFT_DECLARE(name) decltype(&::name) name;
    WEFT_LIBDW_FUNCTIONS(WEFT_DECLARE)
#undef WEFT_DECLARE
    bool is_loaded;
} dw;

void load_libdw() {
    void* library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return;
    dw.is_loaded = true;
#define WEFT_LOAD(name) \
    dw.is_loaded &= (dw.name = reinterpret_cast<decltype(dw.name)>(dlsym(library, #name))) != nullptr;
    WEFT_LIBDW_FUNCTIONS(WEFT_LOAD)
#undef WEFT_LOAD
}

template <typename T>
using Allocated = std::unique_ptr<T, decltype([](void* memory) { std::free(memory); })>;

std::string demangled(const char* name) {
    if (name == nullptr) return "??";
    if (!std::string_view{name}.starts_with("_Z")) return name;
    const Allocated<char> plain{__cxxabiv1::__cxa_demangle(name, nullptr, nullptr, nullptr)};
    return plain ? plain.get() : name;
}

// Returns "FILE+OFFSET" for addr2line. Unlike dladdr, this does not wait for a thread that is in dlopen.
std::string file_and_offset(std::uintptr_t address) {
    struct Search {
        std::uintptr_t address;
        const char* file = "?";
    } search{address};
    dl_iterate_phdr(
        [](dl_phdr_info* object, std::size_t, void* argument) {
            auto& wanted = *static_cast<Search*>(argument);
            for (const ElfW(Phdr) & segment : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
                const std::uintptr_t offset = wanted.address - object->dlpi_addr;
                if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
                wanted = {offset, *object->dlpi_name != '\0' ? object->dlpi_name : program_invocation_name};
                return 1;
            }
            return 0;
        },
        &search);
    return fmt::format("{}+{:#x}", search.file, search.address);
}

// The debug information of the files that this process has mapped now. None stays open afterwards.
class DebugInfo : NonMovable {
public:
    // libdw reads files through libc, where a cancelled thread would die with the lock.
    DebugInfo() {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
        if (!dw.is_loaded || (session_ = dw.dwfl_begin(&callbacks_)) == nullptr) return;
        dw.dwfl_linux_proc_report(session_, getpid());
        dw.dwfl_report_end(session_, nullptr, nullptr);
    }
    ~DebugInfo() {
        if (session_ != nullptr) dw.dwfl_end(session_);
        pthread_setcancelstate(cancel_state_, nullptr);
        errno = errno_;
    }

    [[nodiscard]] std::vector<std::string> describe(std::uintptr_t address) const {
        Dwfl_Module* module = session_ != nullptr ? dw.dwfl_addrmodule(session_, address) : nullptr;
        if (module == nullptr) return {file_and_offset(address)};
        std::string location = file_and_offset(address);
        std::vector<std::string> frames;
        int number = 0;
        Dwfl_Line* line = dw.dwfl_module_getsrc(module, address);
        if (const char* file = dw.dwfl_lineinfo(line, nullptr, &number, nullptr, nullptr, nullptr)) {
            location = fmt::format("{}:{}", file, number);
            add_inlined_frames(module, address, location, frames);
        }
        frames.push_back(demangled(dw.dwfl_module_addrname(module, address)) + ' ' + location);
        return frames;
    }

private:
    // Most data-path verbs are inline functions, so the line that matters is one of these calls.
    static void add_inlined_frames(Dwfl_Module* module, std::uintptr_t address, std::string& location,
                                   std::vector<std::string>& frames) {
        Dwarf_Addr bias = 0;
        Dwarf_Die* unit = dw.dwfl_module_addrdie(module, address, &bias);
        Dwarf_Die* found = nullptr;
        Dwarf_Files* files = nullptr;
        if (unit == nullptr || dw.dwarf_getsrcfiles(unit, &files, nullptr) != 0 ||
            dw.dwarf_getscopes(unit, address - bias, &found) <= 0) {
            return;
        }
        const Allocated<Dwarf_Die> innermost{std::exchange(found, nullptr)};
        const int count = dw.dwarf_getscopes_die(innermost.get(), &found);
        const Allocated<Dwarf_Die> scopes{found};
        for (Dwarf_Die& scope : std::span{found, static_cast<std::size_t>(std::max(count, 0))}) {
            if (dw.dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
            frames.push_back(demangled(dw.dwarf_diename(&scope)) + ' ' + location);
            const char* file = dw.dwarf_filesrc(files, number_in(scope, DW_AT_call_file), nullptr, nullptr);
            location = fmt::format("{}:{}", file != nullptr ? file : "?", number_in(scope, DW_AT_call_line));
        }
    }

    static Dwarf_Word number_in(Dwarf_Die& entry, unsigned name) {
        Dwarf_Attribute attribute{};
        Dwarf_Word value = 0;
        dw.dwarf_formudata(dw.dwarf_attr(&entry, name, &attribute), &value);
        return value;
    }

    // The standard search for debug files would ask servers on the network.
    const Dwfl_Callbacks callbacks_{.find_elf = dw.dwfl_linux_proc_find_elf,
                                    .find_debuginfo = dw.dwfl_build_id_find_debuginfo};
    Dwfl* session_ = nullptr;
    int cancel_state_ = 0;
    int errno_ = errno;
};

}  // namespace

Backtrace Backtraces::here() {
    scratch_.clear();
    scratch_.reserve(most_frames);
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* argument) {
            auto& frames = *static_cast<std::vector<std::uintptr_t>*>(argument);
            const std::uintptr_t next = _Unwind_GetIP(frame);
            const bool is_ours = next >= address_of(&__ehdr_start) && next < address_of(&__etext);
            if (is_ours) frames.clear();
            if (!is_ours && next != 0) frames.push_back(next - 1);
            return frames.size() < most_frames ? _URC_NO_REASON : _URC_END_OF_STACK;
        },
        &scratch_);
    return &*known_.insert(scratch_).first;
}

Symbolizer::Symbolizer() { load_libdw(); }

std::vector<std::string> Symbolizer::describe(Backtrace backtrace) {
    std::unique_ptr<DebugInfo> debug_info;
    std::vector<std::string> lines;
    for (const std::uintptr_t address : *backtrace) {
        std::vector<std::string>& frames = described_[address];
        if (frames.empty()) {
            if (!debug_info) debug_info = std::make_unique<DebugInfo>();
            frames = debug_info->describe(address);
        }
        if (frames.back().starts_with("__libc_start")) break;
        lines.insert(lines.end(), frames.begin(), frames.end());
        if (lines.back().starts_with("main ")) break;
    }
    return lines;
}

}  // namespace weft::provider::check
