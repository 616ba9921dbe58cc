// The device's workers, and which objects each of them serves.
//
// The first worker sets connections up. Each CQ, SRQ and completion channel gets one of the others, and a QP
// draws its CQs and its SRQ to the same one. Where the data path cannot be divided, the first serves all.
#pragma once

#include <vector>

#include "provider/engine/worker.hpp"

namespace weft::provider {

// The worker of an SRQ, of a CQ, or of a completion channel and its CQs.
class Assignment : public WorkerRef {
public:
    Assignment(Worker& worker, std::atomic<unsigned>& load) : WorkerRef(&worker), load_(&load) { ++load; }
    ~Assignment() { --*load_; }

private:
    friend class WorkerPool;

    std::atomic<unsigned>* load_;
    bool has_had_qp_ = false;  // Until then it has no connection and no timer, so it is free to move.
};

// A call that changes the pool needs the first worker's lock. Any worker's will do for the others.
class WorkerPool : NonMovable {
public:
    WorkerPool(const Settings& settings, Worker::OpenTransport open, const transport::Traits& traits);

    void allow_several() { is_divided_ = true; }
    // These two need no lock.
    Worker& first() { return *workers_[0]; }
    [[nodiscard]] std::span<const std::unique_ptr<Worker>> all() const { return {workers_.data(), count_}; }

    // Chooses the worker that has the fewest objects.
    std::shared_ptr<Assignment> assign();
    // Brings the objects of one QP to one worker. Null entries are skipped.
    void join(std::initializer_list<Assignment*> objects);
    // Hands a QP's worker over to the first. That one's lock includes all others, so no more are made.
    void bring_to_first(Worker& worker);
    // Does that for every worker.
    Result<> unite();

private:
    void merge(Worker& one, Worker& other);

    const Settings& settings_;
    Worker::OpenTransport open_transport_;
    transport::Traits traits_;
    bool is_divided_ = false;
    std::array<std::unique_ptr<Worker>, 1 + tuning::max_workers> workers_;
    std::array<std::atomic<unsigned>, 1 + tuning::max_workers> loads_{};
    std::atomic<std::size_t> count_{1};
};

}  // namespace weft::provider
