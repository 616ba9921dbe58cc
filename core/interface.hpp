// The base of abstract interfaces, and of objects that others point to: neither copied nor moved.
#pragma once

namespace weft {

class Pinned {
public:
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;

protected:
    Pinned() = default;
    ~Pinned() = default;
};

class Interface : Pinned {
public:
    virtual ~Interface() = default;
};

}  // namespace weft
