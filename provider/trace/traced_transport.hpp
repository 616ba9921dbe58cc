// A transport that records all that crosses it.
#pragma once

#include "provider/trace/tracer.hpp"
#include "transport/wrapper.hpp"

namespace weft::provider::tracing {

std::unique_ptr<transport::Transport> with_trace(std::unique_ptr<transport::Transport> inner, Tracer& tracer);

class TracedStream;

// What the parts of one such transport share.
struct Tracing {
    Tracer& tracer;
    std::map<Ends, TracedStream*> streams;  // Only open streams are listed.
    std::uint32_t conversations = 0;
    bool ended = false;  // The process is exiting, or the transport is its parent's.

    [[nodiscard]] bool on() const { return !ended && !tracer.recorder().stopped(); }
};

std::unique_ptr<transport::StreamWrapper> make_traced_stream(Tracing& tracing);
// Records a FIN for every open stream, as the end of the process would send one.
void record_closing_of_streams(Tracing& tracing);
std::unique_ptr<transport::RocePortWrapper> make_traced_roce_port(Tracing& tracing,
                                                                  transport::RoceEvents& events);

}  // namespace weft::provider::tracing
