// Both ends of a ring in shared memory, and a peer that may write anywhere in it between their steps.
#include "transport/memory/record_ring.hpp"

#include <deque>
#include <memory>

#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

using transport::memory::RecordRing;

struct alignas(RecordRing::Control) SharedPage {
    std::array<std::byte, 4096> bytes{};
};

bool lies_among_records(ByteView bytes, const SharedPage& page) {
    const std::uint64_t offset = address_of(bytes.data()) - address_of(page.bytes.data());
    return offset >= sizeof(RecordRing::Control) && offset <= page.bytes.size() &&
           bytes.size() <= page.bytes.size() - offset;
}

void scribble(SharedPage& page, Input& input) {
    // The words that mean something stand at the starts of lines.
    const std::size_t offset = std::size_t{input.below(page.bytes.size() / 64)} * 64 + (input.flag() ? 8 : 0);
    const std::uint64_t word =
        input.flag() ? input.around<std::uint64_t>(input.below(8192)) : ~std::uint64_t{0};
    std::memcpy(&page.bytes.at(offset), &word, sizeof word);
}

void run_record_ring(Input& input) {
    const auto page = std::make_unique<SharedPage>();
    transport::memory::RingWriter writer{page->bytes};
    transport::memory::RingReader reader{page->bytes};
    std::deque<std::pair<std::uint64_t, Bytes>> under_way;
    const bool is_hostile = input.flag();
    while (!input.empty()) {
        const unsigned step = input.below(4);
        if (step == 0) {
            const auto tag = input.any<std::uint8_t>();
            const Bytes bytes(input.below(1500), std::byte{tag});
            const auto room = writer.reserve(tag, bytes.size());
            require(room || is_hostile || !writer.is_empty(), "an empty ring takes a record");
            if (!room) continue;
            require(lies_among_records(*room, *page), "the writer stays within the ring");
            copy_bytes(*room, bytes);
            writer.commit();
            under_way.emplace_back(tag, bytes);
        } else if (step == 1) {
            const auto record = reader.read();
            require(!record || lies_among_records(record->bytes, *page), "the reader stays within the ring");
            if (is_hostile) continue;
            require(record.has_value() != under_way.empty(), "no record is lost or made up");
            if (!record) continue;
            require(record->tag == under_way.front().first &&
                        std::ranges::equal(record->bytes, under_way.front().second),
                    "records arrive whole and in order");
            under_way.pop_front();
        } else if (step == 2) {
            reader.release();
        } else if (is_hostile) {
            scribble(*page, input);
        }
    }
}

const Registration record_ring{"record_ring", run_record_ring};

}  // namespace
}  // namespace weft::fuzz
