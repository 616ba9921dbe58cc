#include "tools/cli/decode/capture_file.hpp"

#include <fmt/core.h>
#include <pcap/pcap.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/log.hpp"

namespace weft::decode {
namespace {

// The file's bytes, inflated if they are gzip's. zlib's own gzread would wait for a pipe to fill its buffer.
class Input : NonMovable {
public:
    explicit Input(ReadSome read) : read_(std::move(read)) {}
    ~Input() {
        if (format_ == Format::gzip) inflateEnd(&stream_);
    }

    // An error looks like the end, and is kept in `problem`.
    std::size_t read(MutableBytes out) {
        if (format_ == Format::unknown) recognise();
        if (format_ == Format::gzip) return inflate_into(out);
        if (waiting_.empty()) refill();
        const std::size_t size = std::min(out.size(), waiting_.size());
        copy_bytes(out, std::exchange(waiting_, waiting_.subspan(size)).first(size));
        return size;
    }

    std::optional<std::string> problem;

private:
    enum class Format : std::uint8_t { unknown, plain, gzip };

    void refill() {
        const auto size = read_(buffer_);
        if (!size) problem = log::describe(size.error());
        waiting_ = std::span{buffer_}.first(size.value_or(0));
    }

    // No capture format begins with gzip's first byte.
    void recognise() {
        refill();
        constexpr int gzip_only = 16;
        const bool is_gzip = !waiting_.empty() && waiting_[0] == std::byte{0x1f} &&
                             inflateInit2(&stream_, MAX_WBITS + gzip_only) == Z_OK;
        format_ = is_gzip ? Format::gzip : Format::plain;
    }

    std::size_t inflate_into(MutableBytes out) {
        stream_.next_out = reinterpret_cast<Bytef*>(out.data());
        stream_.avail_out = static_cast<uInt>(out.size());
        while (stream_.avail_out == out.size() && !problem) {
            stream_.next_in = reinterpret_cast<Bytef*>(waiting_.data());
            stream_.avail_in = static_cast<uInt>(waiting_.size());
            const int status = inflate(&stream_, Z_NO_FLUSH);
            waiting_ = waiting_.last(stream_.avail_in);
            if (status == Z_STREAM_END) {
                inflateReset(&stream_);  // RFC 1952 §2.2: another member may follow.
            } else if (status == Z_BUF_ERROR) {
                refill();
                if (!waiting_.empty()) continue;
                if (stream_.total_in != 0 && !problem) problem = "gzip: the data ends early";
                break;
            } else if (status != Z_OK) {
                problem = fmt::format("gzip: {}", stream_.msg != nullptr ? stream_.msg : zError(status));
            }
        }
        return out.size() - stream_.avail_out;
    }

    ReadSome read_;
    Format format_ = Format::unknown;
    std::vector<std::byte> buffer_ = std::vector<std::byte>(1 << 16);
    MutableBytes waiting_;
    z_stream stream_{};
};

// libpcap refuses a pcapng file whose interfaces differ in link type or snap length, as a merged one's do. So
// it is told that all are alike, and is handed one block at a time, so that each packet's true type is known.
class Interfaces {
public:
    explicit Interfaces(Input& input) : input_(input) {}

    std::size_t read(MutableBytes out) {
        if (head_.empty() && left_ == 0) begin_block();
        const std::size_t size = std::min(out.size(), head_.size());
        copy_bytes(out, std::exchange(head_, head_.subspan(size)).first(size));
        if (size != 0 || left_ == 0) return size;
        const std::size_t more = input_.read(out.first(std::min<std::uint64_t>(out.size(), left_)));
        left_ -= more;
        return more;
    }

    std::optional<int> link_type;  // In a pcapng file, this is the last packet's type.

private:
    static constexpr std::uint32_t section_block = 0x0a0d'0d0a;
    static constexpr std::uint32_t interface_block = 1;
    static constexpr std::uint32_t old_packet_block = 2;
    static constexpr std::uint32_t simple_packet_block = 3;
    static constexpr std::uint32_t packet_block = 6;
    static constexpr std::size_t most_interfaces = 1 << 16;

    bool gather(std::size_t size) {
        while (head_.size() < size) {
            const std::size_t more = input_.read(std::span{storage_}.first(size).subspan(head_.size()));
            if (more == 0) return false;
            head_ = std::span{storage_}.first(head_.size() + more);
        }
        return true;
    }

    [[nodiscard]] std::uint32_t word(std::size_t at) const {
        const auto value = load_be<std::uint32_t>(storage_, at);
        return big_endian_ ? value : __builtin_bswap32(value);
    }
    [[nodiscard]] std::uint16_t half_word(std::size_t at) const { return word(at) >> (big_endian_ ? 16 : 0); }

    void begin_block() {
        if (!gather(12)) return;
        const std::uint32_t type = word(0);
        if (type == section_block) {
            is_pcapng_ = true;
            big_endian_ = storage_[8] == std::byte{0x1a};
            link_types_.clear();
        }
        if (is_pcapng_ && type == interface_block && gather(16)) {
            if (link_types_.size() == most_interfaces) {
                input_.problem = "it has more than 65536 interfaces";
                head_ = {};
                return;
            }
            link_types_.push_back(half_word(8));
            std::ranges::fill(head_.subspan(8), std::byte{0});
            head_[big_endian_ ? 9 : 8] = std::byte{DLT_EN10MB};
        }
        if (type == packet_block || type == old_packet_block || type == simple_packet_block) {
            const std::size_t index = type == packet_block       ? word(8)
                                      : type == old_packet_block ? half_word(8)
                                                                 : 0;
            if (index < link_types_.size()) link_type = link_types_[index];
        }
        left_ = is_pcapng_ && word(4) >= head_.size() ? word(4) - head_.size() : ~std::uint64_t{0};
    }

    Input& input_;
    bool is_pcapng_ = false;
    bool big_endian_ = false;
    std::vector<std::uint16_t> link_types_;
    std::array<std::byte, 16> storage_{};
    MutableBytes head_;       // What libpcap has yet to read of the block's start.
    std::uint64_t left_ = 0;  // This much of the block follows `head_`.
};

std::optional<Link> link_of(int type) {
    constexpr int raw_in_files = 101;
    switch (type) {
        case DLT_EN10MB: return Link::ethernet;
        case DLT_LINUX_SLL: return Link::linux_cooked;
        case DLT_LINUX_SLL2: return Link::linux_cooked_2;
        case DLT_NULL:
        case DLT_LOOP: return Link::loopback;
        case raw_in_files:
        case DLT_RAW:
        case DLT_IPV4:
        case DLT_IPV6: return Link::raw_ip;
        default: return std::nullopt;
    }
}

std::string refuse_link(int type) {
    return fmt::format("its link type is {}; weft reads Ethernet, Linux cooked, loopback and raw IP",
                       pcap_datalink_val_to_description_or_dlt(type));
}

// The time is clamped, so that no difference of two times overflows.
std::chrono::nanoseconds time_of(const pcap_pkthdr& header) {
    return std::chrono::seconds{std::clamp<std::int64_t>(header.ts.tv_sec, 0, 1LL << 33)} +
           std::chrono::nanoseconds{std::clamp<std::int64_t>(header.ts.tv_usec, 0, 1LL << 32)};
}

class PcapFile final : public CaptureFile {
public:
    explicit PcapFile(ReadSome read) : input_(std::move(read)) {}

    Result<void, std::string> read_header() {
        const cookie_io_functions_t functions{.read = [](void* cookie, char* out, std::size_t size) {
            return static_cast<ssize_t>(
                static_cast<Interfaces*>(cookie)->read(std::as_writable_bytes(std::span{out, size})));
        }};
        std::FILE* file = fopencookie(&interfaces_, "r", functions);
        if (file == nullptr) return failure(log::describe(std::errc{errno}));
        (void)std::setvbuf(file, buffer_.data(), _IOFBF, buffer_.size());

        std::array<char, PCAP_ERRBUF_SIZE> error{};
        capture_.reset(
            pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, error.data()));
        if (!capture_) {
            (void)std::fclose(file);
            return failure(
                input_.problem.value_or(fmt::format("it is not a pcap or pcapng file ({})", error.data())));
        }
        if (!link_of(link_type())) return failure(refuse_link(link_type()));
        return {};
    }

    std::optional<Packet> next() override {
        pcap_pkthdr* header = nullptr;
        const u_char* data = nullptr;
        status_ = pcap_next_ex(capture_.get(), &header, &data);
        if (status_ != 1) return std::nullopt;
        // A frame of another link type still has a number.
        const auto link = link_of(link_type());
        has_read_ |= link.has_value();
        return Packet{time_of(*header), link.value_or(Link::raw_ip),
                      std::as_bytes(std::span{data, link ? header->caplen : 0}), header->len};
    }

    [[nodiscard]] Ending ending() const override {
        if (!has_read_ && !link_of(link_type())) return failure(refuse_link(link_type()));
        if (input_.problem || status_ == PCAP_ERROR_BREAK) return input_.problem;
        return pcap_geterr(capture_.get());
    }

private:
    [[nodiscard]] int link_type() const {
        return interfaces_.link_type.value_or(pcap_datalink(capture_.get()));
    }

    Input input_;
    Interfaces interfaces_{input_};
    std::vector<char> buffer_ = std::vector<char>(1 << 16);
    std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture_{nullptr, pcap_close};
    int status_ = 0;
    bool has_read_ = false;
};

}  // namespace

ReadSome read_from(int descriptor) {
    return [descriptor](MutableBytes out) -> Result<std::size_t> {
        const ssize_t size = TEMP_FAILURE_RETRY(::read(descriptor, out.data(), out.size()));
        if (size < 0) return failure(std::errc{errno});
        return size;
    };
}

ReadSome reread_from(int descriptor) {
    return [descriptor, offset = off_t{0}](MutableBytes out) mutable -> Result<std::size_t> {
        const ssize_t size = TEMP_FAILURE_RETRY(::pread(descriptor, out.data(), out.size(), offset));
        if (size < 0) return failure(std::errc{errno});
        offset += size;
        return size;
    };
}

ReadSome read_from(ByteView file) {
    return [file](MutableBytes out) mutable -> Result<std::size_t> {
        const std::size_t size = std::min(out.size(), file.size());
        copy_bytes(out, std::exchange(file, file.subspan(size)).first(size));
        return size;
    };
}

Result<std::unique_ptr<CaptureFile>, std::string> CaptureFile::open(ReadSome read) {
    auto file = std::make_unique<PcapFile>(std::move(read));
    WEFT_TRY(file->read_header());
    return file;
}

Ending read_capture(const ReadSome& read, const std::function<void(const Packet&)>& take) {
    const auto file = CaptureFile::open(read);
    if (!file) return failure(file.error());
    while (const auto packet = (*file)->next()) take(*packet);
    return (*file)->ending();
}

}  // namespace weft::decode
