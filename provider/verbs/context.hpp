// An open device, and the objects that it owns.
#pragma once

#include <list>

#include "core/queues/observer.hpp"
#include "core/settings/refusal.hpp"
#include "provider/abi/library.hpp"
#include "provider/engine/entry.hpp"

namespace weft::provider {

using Kind = ObjectKind;

class Context;

class Object : public Interface {
public:
    // Converts the argument that an `Observer` is given.
    static Object& of(Interface& object) { return static_cast<Object&>(object); }

    // Counts the objects that refer to this one. While there are any, destroying it gives EBUSY.
    [[nodiscard]] unsigned users() const { return users_; }

private:
    friend class Context;
    template <typename T>
    friend class Use;

    unsigned users_ = 0;
    std::list<std::unique_ptr<Object>>::iterator list_entry_;
};

// A reference that keeps its object from being destroyed. It may be null.
template <typename T>
class Use : NonMovable {
public:
    explicit Use(T* object) { reset(object); }
    ~Use() { reset(nullptr); }

    void reset(T* object) {
        if (object != nullptr) ++object->users_;
        if (object_ != nullptr) --object_->users_;
        object_ = object;
    }
    [[nodiscard]] T* get() const { return object_; }
    T* operator->() const { return object_; }

private:
    T* object_ = nullptr;
};

// Every object may be used by any thread, so a thread domain is only a handle.
struct ThreadDomain final : ibv_td, Object {};

class Context : NonMovable {
public:
    static Context& of(ibv_context* context) { return *static_cast<Context*>(abi::owner_of(context)); }

    // Returns the contexts that are open.
    static std::list<Context*>& all();
    static std::uint32_t count_in_device(Kind kind) { return in_device(kind); }

    explicit Context(Adapter& adapter);
    ~Context();

    [[nodiscard]] Adapter& adapter() const { return adapter_; }
    [[nodiscard]] Protocol& protocol() const { return Device::get().protocol(adapter_.spec.protocol); }
    EventSource& port_events() { return port_events_; }
    std::list<ThreadDomain>& thread_domains() { return thread_domains_; }
    int command_fd = -1;

    [[nodiscard]] const std::shared_ptr<VerbsChannel>& async_channel() const { return async_channel_; }

    // The limits are the device's, so they count the objects of every context.
    static Result<> check_room(Kind kind, const char* setting, std::uint32_t limit) {
        return check_limit(Device::get().settings(), setting, limit, in_device(kind) + 1,
                           std::errc::not_enough_memory);
    }

    template <typename T, typename... Args>
    T* add(Args&&... args) {
        auto& list = objects(T::kind);
        auto object = std::make_unique<T>(std::forward<Args>(args)...);
        T* added = object.get();
        added->list_entry_ = list.insert(list.end(), std::move(object));
        ++in_device(T::kind);
        Observer::tell(
            [&](Observer& observer) { observer.on_created(T::kind, static_cast<Object&>(*added)); });
        return added;
    }

    template <typename T>
    void remove(T& object) {
        Observer::tell([&](Observer& observer) {
            observer.on_destroying(T::kind, static_cast<Object&>(object), false);
        });
        --in_device(T::kind);
        objects(T::kind).erase(object.list_entry_);
    }

    template <typename T, typename Visit>
    void for_each(Visit visit) {
        for (const auto& object : objects(T::kind)) visit(static_cast<T&>(*object));
    }

private:
    using List = std::list<std::unique_ptr<Object>>;
    static constexpr auto kind_count = static_cast<std::size_t>(Kind::count);

    List& objects(Kind kind) { return objects_.at(static_cast<std::size_t>(kind)); }
    static std::uint32_t& in_device(Kind kind);

    Adapter& adapter_;
    std::shared_ptr<VerbsChannel> async_channel_;
    EventSource port_events_{async_channel_, pointer_from(port_number)};
    std::list<ThreadDomain> thread_domains_;
    std::array<List, kind_count> objects_;
};

// Tells every context of the device.
void raise_port_event(const Adapter& adapter, int event);

inline Result<> check_unused(const Object& object, const char* name) {
    if (object.users() == 0) return {};
    return refuse_quietly(std::errc::device_or_resource_busy, "the {} is still used by {} objects", name,
                          object.users());
}

template <typename T>
int destroy(ibv_context* context, T& object) {
    return verb([&](Device&) -> Result<> {
        Context::of(context).remove(object);
        return {};
    });
}

}  // namespace weft::provider
