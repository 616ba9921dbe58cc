// A transport that drops, delays and corrupts the messages that it is given, and cuts their connections.
#pragma once

#include "provider/fault/injector.hpp"
#include "transport/wrapper.hpp"

namespace weft::provider::fault {

// `scratch` is shared by the streams of a transport.
std::unique_ptr<transport::StreamWrapper> make_faulty_stream(Injector& injector, FrameBatch& scratch);
std::unique_ptr<transport::RocePortWrapper> make_faulty_roce_port(Injector& injector,
                                                                  transport::RoceEvents& events);

class FaultyTransport final : public transport::TransportWrapper {
public:
    FaultyTransport(std::unique_ptr<Transport> inner, Injector& injector)
        : TransportWrapper(std::move(inner)), injector_(injector) {}

    std::unique_ptr<transport::StreamWrapper> make_stream() override {
        return make_faulty_stream(injector_, scratch_);
    }
    std::unique_ptr<transport::RocePortWrapper> make_roce_port(transport::RoceEvents& events) override {
        return make_faulty_roce_port(injector_, events);
    }

private:
    Injector& injector_;
    FrameBatch scratch_;
};

}  // namespace weft::provider::fault
