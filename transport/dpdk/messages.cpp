// Takes DPDK's log, libbpf's and libxdp's, and what EAL prints directly.
#include "transport/dpdk/messages.hpp"

#include <bpf/libbpf.h>
#include <rte_log.h>
#include <xdp/libxdp.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <utility>

#include "core/base/log.hpp"
#include "core/settings/spelling.hpp"

namespace weft::transport::dpdk::messages {
namespace {

constexpr std::size_t max_errors = 2;

struct Errors {
    std::mutex lock;
    std::vector<std::string> lines;
};

// The list is never destroyed, because DPDK's thread runs until the process is gone.
Errors& errors() {
    static auto* const kept = new Errors;
    return *kept;
}

void take(std::string_view text, bool is_error) {
    for (const std::string_view line : split(text, "\n")) {
        log::debug("dpdk: {}", line);
        if (!is_error) continue;
        const std::scoped_lock held{errors().lock};
        if (errors().lines.size() < max_errors) errors().lines.emplace_back(line);
    }
}

int take_formatted(const char* format, va_list arguments) {
    std::array<char, 512> text{};
    const int size = std::vsnprintf(text.data(), text.size(), format, arguments);
    take(text.data(), false);
    return size;
}

ssize_t write_log(void* /*cookie*/, const char* text, std::size_t size) {
    take({text, size}, rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_ERR));
    return static_cast<ssize_t>(size);
}

}  // namespace

void capture(bool with_xdp) {
    rte_openlog_stream(fopencookie(nullptr, "w", {.write = write_log}));
    if (!with_xdp) return;
    libbpf_set_print(
        [](libbpf_print_level, const char* format, va_list rest) { return take_formatted(format, rest); });
    libxdp_set_print(
        [](libxdp_print_level, const char* format, va_list rest) { return take_formatted(format, rest); });
}

std::string take_errors() {
    const std::scoped_lock held{errors().lock};
    return errors().lines.empty() ? "no reason given" : join(std::exchange(errors().lines, {}), "; ");
}

// The linker sends DPDK's calls of these functions here (--wrap). The application's are untouched.
extern "C" {

int __wrap___printf_chk(int /*flag*/, const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int size = take_formatted(format, arguments);
    va_end(arguments);
    return size;
}

int __wrap___fprintf_chk(FILE* stream, int /*flag*/, const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int size =
        stream == stderr ? take_formatted(format, arguments) : std::vfprintf(stream, format, arguments);
    va_end(arguments);
    return size;
}

int __wrap_puts(const char* text) {
    take(text, false);
    return 0;
}

// openlog would rename the application's own syslog messages.
void __wrap_openlog(const char* /*name*/, int /*options*/, int /*facility*/) {}
}

}  // namespace weft::transport::dpdk::messages
