// The base of abstract interfaces, and of objects that others point to: neither copied nor moved.
#pragma once

namespace weft {

class NonMovable {
public:
    NonMovable(const NonMovable&) = delete;
    NonMovable& operator=(const NonMovable&) = delete;

protected:
    NonMovable() = default;
    ~NonMovable() = default;
};

class Interface : NonMovable {
public:
    virtual ~Interface() = default;
};

}  // namespace weft
