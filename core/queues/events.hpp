// The interface through which a queue reports an asynchronous event to its owner.
#pragma once

#include <infiniband/verbs.h>

#include "core/base/interface.hpp"

namespace weft {

class EventSink : public Interface {
public:
    // The handler must not call back into the queue.
    virtual void raise(ibv_event_type event) = 0;
};

}  // namespace weft
