// The device weft0 within one process, which all of its contexts and rdma_cm channels share.
#pragma once

#include <unordered_map>

#include "core/memory/address_space.hpp"
#include "core/memory/memory_table.hpp"
#include "provider/engine/channel.hpp"
#include "provider/engine/protocol.hpp"
#include "provider/shim/interface.hpp"

namespace weft::provider {

// Any worker's lock allows a thread to read the device's state. Changing it needs the first worker's.
class Device : NonMovable {
public:
    // The layers above the engine supply these parts: see provider/assembly.cpp.
    struct Parts {
        Worker::OpenTransport open_transport;
        transport::Traits traits;
        std::unique_ptr<Protocol> (*make_protocol)(const Settings&, Worker&, std::uint64_t guid);
        void (*on_use)();
    };

    // The device is never destroyed, because other threads may be inside it while the process exits.
    static void create(Settings settings, const shim::Shim& shim, std::uint64_t guid, const Parts& parts);
    // The device does not exist if the provider could not start.
    static bool exists() { return instance != nullptr; }
    static Device& get() { return *instance; }

    [[nodiscard]] const Settings& settings() const { return settings_; }
    [[nodiscard]] std::uint64_t guid() const { return guid_; }  // The GUID is in network order.
    [[nodiscard]] pid_t process() const { return process_; }
    WorkerPool& workers() { return workers_; }
    Worker& worker() { return workers_.first(); }
    MemoryTable& memory() { return memory_; }
    AddressSpace& address_space() { return address_space_; }
    Protocol& protocol() { return *protocol_; }

    // Records that the process has opened the device or made a QP.
    void note_use() const { parts_.on_use(); }
    // These counters are the sum over the QPs that have been destroyed.
    QpCounters& past_counters() { return past_counters_; }

    // For each QP number, a function that adds the threads which may be handling that QP's completions or
    // disconnecting it.
    using ThreadLister = std::function<void(std::vector<pid_t>&)>;
    std::unordered_map<std::uint32_t, ThreadLister>& qp_threads() { return qp_threads_; }

    // Returns a number for a PdId or a QpId, which is never reused.
    std::uint64_t new_identity() { return ++last_identity_; }
    Result<std::uint32_t> take_qp_number();
    void release_qp_number(std::uint32_t number) {
        qp_numbers_in_use_[number % qp_numbers_in_use_.size()] = false;
    }

    // Gives the channel a descriptor, and keeps it until the application closes that.
    Result<> open_channel(const std::shared_ptr<Channel>& channel, shim::Claim claim,
                          bool nonblocking = false);
    void on_channel_copied(int fd, int copy);
    void on_channel_closed(int fd);
    template <typename Kind>
    std::shared_ptr<Kind> find_channel(int fd) {
        const auto entry = channels_.find(fd);
        return entry == channels_.end() ? nullptr : std::dynamic_pointer_cast<Kind>(entry->second);
    }
    // Reads one token from a channel's descriptor, and sets errno on failure. Call it without the lock: it
    // blocks unless the descriptor is non-blocking, and is a cancellation point.
    [[nodiscard]] bool take_token(int fd) const;

private:
    Device(Settings settings, const shim::Shim& shim, std::uint64_t guid, const Parts& parts);
    void after_fork_in_child();

    static inline Device* instance = nullptr;

    Settings settings_;
    const shim::Shim& shim_;
    std::uint64_t guid_;
    pid_t process_ = getpid();
    Parts parts_;
    WorkerPool workers_{settings_, parts_.open_transport, parts_.traits};
    MemoryTable memory_;
    AddressSpace address_space_{settings_.mapping_check};
    std::unique_ptr<Protocol> protocol_;
    std::unordered_map<int, std::shared_ptr<Channel>> channels_;
    std::unordered_map<std::uint32_t, ThreadLister> qp_threads_;
    QpCounters past_counters_;
    std::uint64_t last_identity_ = 0;
    std::vector<bool> qp_numbers_in_use_;
    std::uint32_t last_qp_number_;
};

}  // namespace weft::provider
