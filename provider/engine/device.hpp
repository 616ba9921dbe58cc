// The engine within one process, which all of its listed devices, contexts and rdma_cm channels share.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "core/base/random.hpp"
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
        // It is called in the order of `ProtocolKind`, and may use the protocols that it has made.
        std::unique_ptr<Protocol> (*make_protocol)(ProtocolKind, Device&);
        Adapters::Events adapter_events;
        void (*on_use)();
    };

    // The device is never destroyed, because other threads may be inside it while the process exits.
    static void create(Settings settings, Environment environment, const shim::Shim& shim,
                       const Parts& parts);
    // The device does not exist if the provider could not start.
    static bool exists() { return instance != nullptr; }
    static Device& get() { return *instance; }

    [[nodiscard]] const Settings& settings() const { return settings_; }
    void change_settings(const FaultSettings& fault, const LinkSettings& link) {
        settings_.fault = fault;
        settings_.link = link;
    }
    [[nodiscard]] const transport::Traits& traits() const { return parts_.traits; }
    [[nodiscard]] pid_t process() const { return process_; }
    WorkerPool& workers() { return workers_; }
    Worker& worker() { return workers_.first(); }
    MemoryTable& memory() { return memory_; }
    AddressSpace& address_space() { return address_space_; }
    Adapters& adapters() { return adapters_; }
    Protocol& protocol(ProtocolKind kind) { return *protocols_.at(static_cast<std::size_t>(kind)); }
    // The protocols that any listed device may speak on the wire.
    [[nodiscard]] std::span<Protocol* const> protocols() const { return spoken_; }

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
    Result<std::uint32_t> take_qp_number(const Adapter& adapter, ibv_qp_type type);
    void release_qp_number(std::uint32_t number) {
        qp_numbers_.erase(number);
        --qps_with_prefix_.at(number >> 16);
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
    Device(Settings settings, Environment environment, const shim::Shim& shim, const Parts& parts);
    void after_fork_in_child();

    static inline Device* instance = nullptr;

    Settings settings_;
    const shim::Shim& shim_;
    pid_t process_ = getpid();
    Parts parts_;
    WorkerPool workers_{settings_, parts_.open_transport, parts_.traits};
    MemoryTable memory_;
    AddressSpace address_space_{settings_.mapping_check};
    Adapters adapters_;
    std::array<std::unique_ptr<Protocol>, 3> protocols_;
    std::vector<Protocol*> spoken_;
    std::unordered_map<int, std::shared_ptr<Channel>> channels_;
    std::unordered_map<std::uint32_t, ThreadLister> qp_threads_;
    QpCounters past_counters_;
    std::uint64_t last_identity_ = 0;
    std::unordered_set<std::uint32_t> qp_numbers_;
    std::array<std::uint32_t, 256> qps_with_prefix_{};
    std::uint32_t last_plain_number_ = 0;
    // A random start keeps late packets for a process that has gone from finding a QP of its successor.
    std::uint32_t last_prefixed_number_ = static_cast<std::uint16_t>(sys::random());
};

}  // namespace weft::provider
