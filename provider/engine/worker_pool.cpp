#include "provider/engine/worker_pool.hpp"

namespace weft::provider {

WorkerPool::WorkerPool(const Settings& settings, Worker::OpenTransport open, const transport::Traits& traits)
    : settings_(settings), open_transport_(open), traits_(traits) {
    workers_[0] = std::make_unique<Worker>(0, settings_, open_transport_, traits_);
}

std::shared_ptr<Assignment> WorkerPool::assign() {
    std::size_t best = 0;
    for (std::size_t index = 1; index < count_; ++index) {
        const bool is_absorbed = &workers_[index]->get() != workers_[index].get();
        if (!is_absorbed && (best == 0 || loads_[index] < loads_[best])) best = index;
    }
    if (is_divided_ && (best == 0 || loads_[best] != 0) && count_ < workers_.size()) {
        best = count_;
        workers_[best] = std::make_unique<Worker>(best, settings_, open_transport_, traits_);
        first().mutex().include(workers_[best]->mutex());
        ++count_;
    }
    return std::make_shared<Assignment>(*workers_[best], loads_[best]);
}

void WorkerPool::join(std::initializer_list<Assignment*> objects) {
    Assignment* anchor = *objects.begin();
    for (Assignment* object : objects) {
        if (object != nullptr && object->has_had_qp_) anchor = object;
    }
    for (Assignment* object : objects) {
        if (object == nullptr) continue;
        if (std::exchange(object->has_had_qp_, true)) {
            merge(anchor->get(), object->get());
        } else {
            object->next_ = &anchor->get();
            ++*anchor->load_;
            --*std::exchange(object->load_, anchor->load_);
        }
    }
}

void WorkerPool::bring_to_first(Worker& worker) {
    is_divided_ = false;
    merge(first(), worker);
}

Result<> WorkerPool::unite() {
    for (const auto& worker : all()) {
        if (worker->opened_transport() != nullptr) WEFT_TRY(first().transport());
        bring_to_first(worker->get());
    }
    return {};
}

// The first worker always stays. Otherwise the one that stays must have a transport if either has.
void WorkerPool::merge(Worker& one, Worker& other) {
    if (&one == &other) return;
    const bool stays = &one == &first() || (&other != &first() && one.opened_transport() != nullptr);
    stays ? one.absorb(other) : other.absorb(one);
}

}  // namespace weft::provider
