#include "transport/sockets/slot_table.hpp"

#include <linux/sock_diag.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <atomic>

#include "transport/sockets/unix_calls.hpp"

namespace weft::transport::sockets {

// Only the process that holds a slot writes its row.
struct alignas(64) SlotTable::Row {
    // The phase is odd from just before the process reads its socket until it has answered all that it read.
    std::atomic<std::uint64_t> phase;
    std::array<std::atomic<std::uint8_t>, (1 << 16) / 8> receiving;  // A bit for each QP.
};

namespace {

struct SocketState {
    bool is_empty;
    std::uint32_t drops;
};

SocketState state_of(const sys::Descriptor& socket) {
    std::array<std::uint32_t, SK_MEMINFO_VARS> values{};
    socklen_t size = sizeof values;
    (void)sys::call(SYS_getsockopt, socket.get(), SOL_SOCKET, SO_MEMINFO, values.data(), &size);
    // UDP returns memory in steps, so only `poll` knows whether all has been read.
    pollfd watched{.fd = socket.get(), .events = POLLIN};
    timespec no_wait{};
    const bool has_input = sys::call(SYS_ppoll, &watched, 1, &no_wait, nullptr, 0) == 1;
    return {!has_input, values[SK_MEMINFO_DROPS]};
}

}  // namespace

SlotTable::SlotTable(const PortGroup& group) : group_(group), samples_(group.sockets.size()) {
    const int file = group.lock_file.get();
    const std::size_t size = samples_.size() * sizeof(Row);
    if (sys::call(SYS_lseek, file, 0, SEEK_END) != static_cast<long>(size) && !grow_file(file, size)) return;
    const auto address = sys::call(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (!address) return;
    rows_ = {std::bit_cast<Row*>(*address), samples_.size()};
    // An earlier holder of our slot may have been killed.
    for (auto& bits : rows_[group.slot].receiving) bits.store(0, std::memory_order_relaxed);
    publish_phase();
}

void SlotTable::close() {
    if (shared()) (void)sys::call(SYS_munmap, rows_.data(), rows_.size_bytes());
    rows_ = {};
}

void SlotTable::set_receiving(std::uint32_t qp_number, bool receiving) {
    if (!shared()) return;
    auto& bits = rows_[group_.slot].receiving.at((qp_number & 0xffff) / 8);
    const unsigned bit = 1U << qp_number % 8;
    bits = static_cast<std::uint8_t>(receiving ? bits | bit : bits & ~bit);
}

bool SlotTable::is_receiving(std::uint32_t qp_number) const {
    const std::size_t slot = qp_number >> 16;
    return slot < rows_.size() &&
           (rows_[slot].receiving.at((qp_number & 0xffff) / 8) & 1U << qp_number % 8) != 0;
}

void SlotTable::set_reading(bool reading) {
    reading_ = reading;
    publish_phase();
}

void SlotTable::set_answering(bool answering) {
    answering_ = answering;
    publish_phase();
}

void SlotTable::publish_phase() {
    if (!shared()) return;
    std::atomic<std::uint64_t>& phase = rows_[group_.slot].phase;
    const std::uint64_t current = phase.load(std::memory_order_relaxed);
    if ((current % 2 != 0) != (reading_ || answering_)) phase.store(current + 1, std::memory_order_release);
}

RocePort::Intake SlotTable::intake_of(std::uint8_t slot) {
    if (slot >= group_.sockets.size()) return {.is_open = false};
    Sample& sample = samples_[slot];
    const Instant now = Clock::now();
    const SocketState socket = state_of(group_.sockets[slot]);
    if (std::exchange(sample.drops, socket.drops) != socket.drops) sample.intake.overflowed_at = now;

    // What has left the socket is answered once the phase in which it was read is over.
    const std::uint64_t phase = slot == group_.slot ? 0 : rows_[slot].phase.load();
    if (sample.empty_at != never && phase != sample.phase)
        sample.intake.read_up_to = std::exchange(sample.empty_at, never);
    if (socket.is_empty) {
        (phase % 2 == 0 ? sample.intake.read_up_to : sample.empty_at) = now;
        sample.phase = phase;
    }
    return sample.intake;
}

}  // namespace weft::transport::sockets
