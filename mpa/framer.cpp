#include "mpa/framer.hpp"

#include "mpa/crc32c.hpp"

namespace weft::mpa {

void Framer::begin(FrameBatch& batch, std::size_t ulpdu_size) {
    batch_ = &batch;
    ulpdu_size_ = ulpdu_size;
    fpdu_start_ = length_field_ = position_;
    insert_marker_if_due();  // RFC 5044 §4.3: between FPDUs, a marker's pointer is 0.
    length_field_ = position_;
    store_be(batch.extend(length_size), 0, static_cast<std::uint16_t>(ulpdu_size));
    position_ += length_size;
}

void Framer::insert_marker_if_due() {
    if (!framing_.markers || distance_to_marker(position_) != 0) return;
    // §4.2: 16 reserved bits, then the distance back to this FPDU's length field.
    store_be(batch_->extend(marker_size), 0, static_cast<std::uint32_t>(position_ - length_field_));
    position_ += marker_size;
}

void Framer::copy(ByteView bytes) {
    while (!bytes.empty()) {
        insert_marker_if_due();
        const std::size_t size =
            framing_.markers ? std::min(bytes.size(), distance_to_marker(position_)) : bytes.size();
        batch_->copy(bytes.first(size));
        bytes = bytes.subspan(size);
        position_ += size;
    }
}

void Framer::borrow(ByteView bytes) {
    // A CRC must cover the very bytes that leave, so it is taken of a copy.
    if (framing_.markers || framing_.crc) return copy(bytes);
    batch_->borrow(bytes);
    position_ += bytes.size();
}

void Framer::finish() {
    constexpr std::array<std::byte, 3> zeros{};
    copy(std::span{zeros}.first(pad_size(ulpdu_size_)));
    insert_marker_if_due();  // §4.4: the CRC covers a marker that follows the pad.

    // §4.4: the field is sent even when CRCs are off.
    Crc32c::Field field{};
    if (framing_.crc) {
        Crc32c crc;
        batch_->for_each_of_last(position_ - fpdu_start_, [&](ByteView piece) { crc.add(piece); });
        field = crc.field();
    }
    copy(field);
    batch_->end_frame();
}

void Framer::write(FrameBatch& batch, ByteView ulpdu) {
    begin(batch, ulpdu.size());
    copy(ulpdu);
    finish();
}

}  // namespace weft::mpa
