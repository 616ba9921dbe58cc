// A thread that keeps sleeping until its next completion event stands in for the background thread, so that a
// message wakes one thread and not two. The events that it raises for itself need not pass the descriptor.
#pragma once

#include <pthread.h>

#include "provider/engine/channel.hpp"
#include "provider/engine/worker.hpp"

namespace weft::provider {

class InlineWaiter : NonMovable {
public:
    explicit InlineWaiter(Worker& worker) : worker_(worker) {}

    // For a thread that is about to sleep on an empty channel. Returns when that has an event, or soon
    // anyway, and releases `lock` only meanwhile. Fails if a signal came that would have interrupted a read.
    Result<> serve_until_event(const std::shared_ptr<Channel>& channel, std::unique_lock<WorkerMutex>& lock);

private:
    bool may_begin();
    void adopt(const std::shared_ptr<Channel>& channel);
    void release_tokens();
    bool withholds_token();

    Worker& worker_;
    std::shared_ptr<Channel> channel_;
    pthread_t thread_{};
    Instant signals_known_until_{};
    bool signals_agree_ = false;
    Timer release_{worker_, [this] { release_tokens(); }};
};

}  // namespace weft::provider
