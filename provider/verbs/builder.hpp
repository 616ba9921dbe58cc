// The ibv_wr_* calls. They build an ordinary list of requests, which ibv_wr_complete posts whole or not at
// all.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace weft::provider {

struct Qp;

class Builder {
public:
    static std::unique_ptr<Builder> install(Qp& qp);
    explicit Builder(Qp& qp) : qp_(qp) {}

    void start();
    int complete();
    void abort() { building_.unlock(); }

    // Begins a request, with the wr_id and flags that the QP holds now.
    ibv_send_wr& add(ibv_wr_opcode opcode);
    ibv_send_wr& current();
    void set_sges(std::span<const ibv_sge> sges);
    void set_inline(std::span<const ibv_data_buf> buffers);

private:
    template <typename Grow>
    bool try_to(Grow grow);

    Qp& qp_;
    std::mutex building_;  // It is held from `start` to `complete` or `abort`.
    int error_ = 0;
    // The vectors keep their capacity, so a steady program allocates nothing.
    std::vector<ibv_send_wr> requests_;
    std::vector<ibv_sge> sges_;  // The SGEs of all requests stand here in turn.
    std::vector<std::byte> inline_data_;
    ibv_send_wr discarded_{};  // After an error, the calls fill in this request instead.
};

}  // namespace weft::provider
