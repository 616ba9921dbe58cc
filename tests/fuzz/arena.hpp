// Memory in which every byte is a guard until it is granted.
//
// Under ASan a guard is poisoned, so reading or writing it stops the run. In any build it is compared.
#pragma once

#include <sanitizer/asan_interface.h>

#include <array>
#include <memory>
#include <utility>

#include "core/base/interface.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {

class Arena : NonMovable {
public:
    static constexpr std::size_t page_size = 4096;
    static constexpr std::size_t slot_size = 2 * page_size;
    static constexpr std::size_t slot_count = 6;

    Arena() { guard(storage_->bytes); }
    ~Arena() {
        for (std::size_t slot = 0; slot < slot_count; ++slot) revoke(slot);
        ASAN_UNPOISON_MEMORY_REGION(storage_.get(), sizeof *storage_);
        require(is_all(storage_->bytes, guard_byte), "nothing is written outside a granted range");
    }

    // Each slot has a page of guards on either side.
    MutableBytes slot(std::size_t index) {
        return std::span{storage_->bytes}.subspan(page_size + index * (slot_size + page_size), slot_size);
    }

    MutableBytes grant(std::size_t index, std::size_t offset, std::size_t length, bool writable) {
        const MutableBytes range = slot(index).subspan(offset, length);
        ASAN_UNPOISON_MEMORY_REGION(range.data(), range.size());
        require(is_all(range, guard_byte), "nothing is written before it is granted, or after it is revoked");
        std::memset(range.data(), data_byte, range.size());
        grants_.at(index) = {range, writable};
        return range;
    }

    void revoke(std::size_t index) {
        const Grant grant = std::exchange(grants_.at(index), {});
        require(grant.writable || is_all(grant.range, data_byte), "nothing is written without the right to");
        guard(grant.range);
    }

private:
    static constexpr int guard_byte = 0xa5;
    static constexpr int data_byte = 0x11;

    struct alignas(page_size) Storage {
        std::array<std::byte, page_size + slot_count*(slot_size + page_size)> bytes;
    };

    struct Grant {
        MutableBytes range;
        bool writable = false;
    };

    static bool is_all(ByteView bytes, int value) {
        return bytes.empty() || (std::to_integer<int>(bytes[0]) == value &&
                                 std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
    }

    static void guard(MutableBytes bytes) {
        if (bytes.empty()) return;
        std::memset(bytes.data(), guard_byte, bytes.size());
        ASAN_POISON_MEMORY_REGION(bytes.data(), bytes.size());
    }

    std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
    std::array<Grant, slot_count> grants_;
};

}  // namespace weft::fuzz
