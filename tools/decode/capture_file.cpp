#include "tools/decode/capture_file.hpp"

#include <fmt/core.h>
#include <pcap/pcap.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "core/log.hpp"
#include "tools/decode/decoder.hpp"

namespace weft::decode {
namespace {

// The file's bytes, inflated if they are gzip's. zlib's own gzread would wait for a pipe to fill its buffer.
class Input : Pinned {
public:
    explicit Input(const ReadSome& read) : read_(read) {}
    ~Input() {
        if (format_ == Format::gzip) inflateEnd(&stream_);
    }

    // An error looks like the end, and is kept in `problem`.
    std::size_t read(MutableBytes out) {
        if (format_ == Format::unknown) recognise();
        if (format_ == Format::gzip) return inflate_into(out);
        if (waiting_.empty()) return read_some(out);
        const std::size_t size = std::min(out.size(), waiting_.size());
        copy_bytes(out, std::exchange(waiting_, waiting_.subspan(size)).first(size));
        return size;
    }

    std::optional<std::string> problem;

private:
    enum class Format : std::uint8_t { unknown, plain, gzip };

    std::size_t read_some(MutableBytes out) {
        const auto size = read_(out);
        if (!size) problem = log::describe(size.error());
        return size.value_or(0);
    }

    // No capture format begins with gzip's first byte.
    void recognise() {
        waiting_ = std::span{buffer_}.first(read_some(buffer_));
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
                waiting_ = std::span{buffer_}.first(read_some(buffer_));
                if (!waiting_.empty()) continue;
                if (stream_.total_in != 0 && !problem) problem = "gzip: the data ends early";
                break;
            } else if (status != Z_OK) {
                problem = fmt::format("gzip: {}", stream_.msg != nullptr ? stream_.msg : zError(status));
            }
        }
        return out.size() - stream_.avail_out;
    }

    const ReadSome& read_;
    Format format_ = Format::unknown;
    std::vector<std::byte> buffer_ = std::vector<std::byte>(1 << 16);
    MutableBytes waiting_;
    z_stream stream_{};
};

std::optional<Link> link_of(int type) {
    switch (type) {
        case DLT_EN10MB: return Link::ethernet;
        case DLT_LINUX_SLL: return Link::linux_cooked;
        case DLT_LINUX_SLL2: return Link::linux_cooked_2;
        case DLT_NULL:
        case DLT_LOOP: return Link::loopback;
        case DLT_RAW:
        case DLT_IPV4:
        case DLT_IPV6: return Link::raw_ip;
        default: return std::nullopt;
    }
}

// Within a range in which no difference of two overflows.
std::chrono::nanoseconds time_of(const pcap_pkthdr& header) {
    return std::chrono::seconds{std::clamp<std::int64_t>(header.ts.tv_sec, 0, 1LL << 33)} +
           std::chrono::nanoseconds{std::clamp<std::int64_t>(header.ts.tv_usec, 0, 1LL << 32)};
}

}  // namespace

ReadSome read_from(int descriptor) {
    return [descriptor](MutableBytes out) -> Result<std::size_t> {
        const ssize_t size = TEMP_FAILURE_RETRY(::read(descriptor, out.data(), out.size()));
        if (size < 0) return failure(std::errc{errno});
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

Result<std::optional<std::string>, std::string> read_capture(const ReadSome& read,
                                                             const std::function<void(const Packet&)>& take) {
    Input input{read};
    const cookie_io_functions_t functions{.read = [](void* cookie, char* out, std::size_t size) {
        return static_cast<ssize_t>(
            static_cast<Input*>(cookie)->read(std::as_writable_bytes(std::span{out, size})));
    }};
    std::vector<char> buffer(1 << 16);
    std::FILE* file = fopencookie(&input, "r", functions);
    if (file == nullptr) return failure(log::describe(std::errc{errno}));
    (void)std::setvbuf(file, buffer.data(), _IOFBF, buffer.size());

    std::array<char, PCAP_ERRBUF_SIZE> error{};
    const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture{
        pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, error.data()), pcap_close};
    if (!capture) {
        (void)std::fclose(file);
        return failure(
            input.problem.value_or(fmt::format("it is not a pcap or pcapng file ({})", error.data())));
    }
    const int type = pcap_datalink(capture.get());
    const auto link = link_of(type);
    if (!link) {
        return failure(
            fmt::format("its link type is {}; weft reads Ethernet, Linux cooked, loopback and raw IP",
                        pcap_datalink_val_to_description_or_dlt(type)));
    }

    pcap_pkthdr* header = nullptr;
    const u_char* data = nullptr;
    int status = 0;
    while ((status = pcap_next_ex(capture.get(), &header, &data)) == 1) {
        take({time_of(*header), *link, std::as_bytes(std::span{data, header->caplen}), header->len});
    }
    if (input.problem || status == PCAP_ERROR_BREAK) return input.problem;
    return pcap_geterr(capture.get());
}

Result<void, std::string> decode_file(const ReadSome& read, Sink& sink) {
    Decoder decoder{sink};
    const auto ending = read_capture(read, [&](const Packet& packet) { decoder.feed(packet); });
    if (!ending) return failure(ending.error());
    if (*ending) decoder.cut_short(**ending);
    decoder.finish();
    return {};
}

}  // namespace weft::decode
