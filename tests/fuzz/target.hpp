// What a fuzz target is, and how it reads its input as a series of choices.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "core/base/bytes.hpp"

namespace weft::fuzz {

using Bytes = std::vector<std::byte>;

inline void require(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "broken: %s\n", rule);
    std::abort();
}

// Once the bytes have run out, every choice is 0, so 0 should be the ordinary case.
class Input {
public:
    explicit Input(ByteView bytes) : rest_(bytes) {}

    [[nodiscard]] bool empty() const { return rest_.empty(); }

    ByteView take(std::size_t size) {
        const ByteView taken = rest_.first(std::min(size, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }

    // The bytes get a block of their own, so that ASan sees a read beyond them.
    Bytes bytes(std::size_t size) {
        const ByteView taken = take(size);
        return {taken.begin(), taken.end()};
    }

    template <typename T>
    T any() {
        T value = 0;
        copy_bytes(std::as_writable_bytes(std::span{&value, 1}), take(sizeof value));
        return value;
    }

    unsigned below(std::size_t limit) {
        return (limit <= 256 ? any<std::uint8_t>() : any<std::uint16_t>()) % limit;
    }
    bool flag() { return below(2) == 1; }
    bool seldom() { return below(16) == 15; }

    template <typename T>
    T one_of(std::initializer_list<T> values) {
        return values.begin()[below(values.size())];
    }

    // The result is mostly `usual`, sometimes close to it, and seldom anything at all.
    template <typename T>
    T around(T usual) {
        const unsigned choice = below(16);
        if (choice < 13) return usual;
        return choice == 15 ? any<T>() : static_cast<T>(usual + static_cast<T>(any<std::int8_t>()));
    }

    // Changes a few of the first `reach` bytes, or the length.
    void damage(Bytes& bytes, std::size_t reach) {
        for (unsigned count = below(4) + 1; count > 0 && !bytes.empty(); --count)
            bytes[below(std::min(bytes.size(), reach))] ^= std::byte{any<std::uint8_t>()};
        if (!seldom()) return;
        bytes.resize(below(bytes.size() + 64));
        bytes.shrink_to_fit();
    }

private:
    ByteView rest_;
};

using Target = void (*)(Input&);

inline std::map<std::string, Target>& targets() {
    static std::map<std::string, Target> by_name;
    return by_name;
}

struct Registration {
    Registration(const char* name, Target target) noexcept { targets()[name] = target; }
};

}  // namespace weft::fuzz
