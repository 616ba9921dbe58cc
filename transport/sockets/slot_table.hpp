// A table shared by the processes of a RoCE port: which QPs exist, and how far each has read its socket.
//
// A card answers whether or not its process is running, and its fabric loses nothing. With this table, a
// sender tells a peer that is late, or whose socket has overflowed, from one that is gone.
#pragma once

#include "transport/roce_port.hpp"
#include "transport/sockets/port_group.hpp"

namespace weft::transport::sockets {

class SlotTable : NonMovable {
public:
    // The table is the content of the group's lock file. If that cannot be mapped, it is not `shared()`.
    explicit SlotTable(const PortGroup& group);
    ~SlotTable() { close(); }
    void close();
    [[nodiscard]] bool shared() const { return !rows_.empty(); }

    // These three write this process's own row.
    void set_receiving(std::uint32_t qp_number, bool receiving);
    void set_reading(bool reading);
    void set_answering(bool answering);

    [[nodiscard]] bool is_receiving(std::uint32_t qp_number) const;
    RocePort::Intake intake_of(std::uint8_t slot);

private:
    struct Row;
    // What this process saw when it last sampled a slot.
    struct Sample {
        std::uint32_t drops = 0;
        RocePort::Intake intake;
        Instant empty_at = never;  // The socket was empty then, but its process was within `phase`.
        std::uint64_t phase = 0;
    };

    void publish_phase();

    const PortGroup& group_;
    std::span<Row> rows_;
    std::vector<Sample> samples_;
    bool reading_ = false;
    bool answering_ = false;
};

}  // namespace weft::transport::sockets
