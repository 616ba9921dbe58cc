// A ring of records in shared memory, with one writer and one reader. Neither trusts the other: each keeps
// its own position, reads a shared word once, and checks it before use. This file makes no system call.
//
//     | control: 512 | size + 1: 8 | tag: 8 | bytes, padded to 64 | size + 1 | tag | ... | 0 |
//
// The reader watches the first word of the next record, so a small message costs no cache miss but its own.
// The writer clears the word behind each record before it publishes that record.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>

#include "core/base/bytes.hpp"

namespace weft::transport::memory {

class RecordRing {
public:
    // Each word has a pair of cache lines to itself, because processors fetch lines in pairs.
    struct Control {
        alignas(128) std::atomic<std::uint64_t> consumed;
        alignas(128) std::atomic<std::uint32_t> reader_sleeps;
        alignas(128) std::atomic<std::uint32_t> writer_sleeps;
        alignas(128) std::atomic<std::uint32_t> is_mapped_by_reader;
    };

    // The size of `memory` is a multiple of `line_size`.
    explicit RecordRing(MutableBytes memory)
        : control_(reinterpret_cast<Control*>(memory.data())), records_(memory.subspan(sizeof(Control))) {}

    [[nodiscard]] Control& control() const { return *control_; }
    [[nodiscard]] std::size_t capacity() const { return records_.size(); }

protected:
    static constexpr std::size_t line_size = 64;
    static constexpr std::size_t header_size = 16;
    static constexpr std::uint64_t skip_to_start = ~std::uint64_t{0};

    static constexpr std::size_t footprint(std::size_t size) {
        return (header_size + size + line_size - 1) / line_size * line_size;
    }
    [[nodiscard]] std::atomic_ref<std::uint64_t> word_at(std::size_t offset) const {
        return std::atomic_ref{*reinterpret_cast<std::uint64_t*>(&records_[offset])};
    }
    [[nodiscard]] MutableBytes bytes_here(std::size_t size) const {
        return records_.subspan(offset_ + header_size, size);
    }
    // Returns where this end stood.
    std::size_t advance(std::size_t size) {
        const std::size_t before = offset_;
        position_ += size;
        offset_ = before + size == capacity() ? 0 : before + size;
        return before;
    }

    Control* control_;
    MutableBytes records_;
    std::size_t offset_ = 0;
    std::uint64_t position_ = 0;  // Unlike the offset, it does not wrap.
};

class RingWriter : public RecordRing {
public:
    using RecordRing::RecordRing;

    // The reader's line is fetched only when what was last seen of it does not suffice.
    bool has_room(std::size_t size) {
        const auto fits = [&] { return position_ - consumed_ + size + line_size <= capacity(); };
        if (fits()) return true;
        const std::uint64_t claimed = control_->consumed.load(std::memory_order_acquire);
        if (claimed > consumed_ && claimed <= position_) consumed_ = claimed;
        return fits();
    }
    bool is_empty() { return has_room(capacity() - line_size); }

    // Returns where the bytes of a new record go, if there is room. The reader sees it after `commit`.
    std::optional<MutableBytes> reserve(std::uint64_t tag, std::size_t size) {
        const std::size_t to_end = capacity() - offset_;
        const std::size_t skipped = footprint(size) > to_end ? to_end : 0;
        if (!has_room(skipped + footprint(size))) return std::nullopt;
        if (skipped != 0) publish(skip_to_start, skipped);
        tag_ = tag;
        reserved_ = size;
        return bytes_here(size);
    }
    void commit() {
        word_at(offset_ + sizeof tag_).store(tag_, std::memory_order_relaxed);
        publish(reserved_ + 1, footprint(reserved_));
    }

private:
    void publish(std::uint64_t word, std::size_t size) {
        const std::size_t start = advance(size);
        word_at(offset_).store(0, std::memory_order_relaxed);
        word_at(start).store(word, std::memory_order_release);
    }

    std::uint64_t consumed_ = 0;
    std::uint64_t tag_ = 0;
    std::size_t reserved_ = 0;
};

class RingReader : public RecordRing {
public:
    // The writer can change the bytes at any time, but not where they lie.
    struct Record {
        std::uint64_t tag;
        ByteView bytes;
    };

    using RecordRing::RecordRing;

    [[nodiscard]] bool has_record() const { return word_at(offset_).load(std::memory_order_relaxed) != 0; }
    [[nodiscard]] bool is_corrupt() const { return is_corrupt_; }
    [[nodiscard]] std::uint64_t position() const { return position_; }

    // The record stays in place until `release`.
    std::optional<Record> read() {
        std::uint64_t word = word_at(offset_).load(std::memory_order_acquire);
        if (word == skip_to_start) {
            advance(capacity() - offset_);
            word = word_at(offset_).load(std::memory_order_acquire);
        }
        if (word == 0) return std::nullopt;
        is_corrupt_ |= word - 1 > capacity() - offset_ - header_size;
        if (is_corrupt_) return std::nullopt;
        const Record record{word_at(offset_ + sizeof word).load(std::memory_order_relaxed),
                            bytes_here(word - 1)};
        advance(footprint(record.bytes.size()));
        // These lines then arrive while the record's first is being handled.
        __builtin_prefetch(record.bytes.data() + std::min(record.bytes.size(), line_size));
        __builtin_prefetch(&records_[offset_]);
        return record;
    }

    void release() const { control_->consumed.store(position_, std::memory_order_release); }

private:
    bool is_corrupt_ = false;
};

}  // namespace weft::transport::memory
