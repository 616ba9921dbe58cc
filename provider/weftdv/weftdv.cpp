// libweftdv. It holds no state and does not link to the provider, so a program that uses it still starts
// without weft, and learns from weftdv_is_supported that the extensions are not there.
#include <infiniband/weftdv.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/memory/region.hpp"
#include "provider/abi/structures.hpp"

namespace {

const weft::abi::Driver* driver_of(ibv_device* device) {
    if (device == nullptr) return nullptr;
    const weft::abi::DriverOperations* operations = reinterpret_cast<weft::abi::Device*>(device)->operations;
    if (std::strcmp(operations->name, weft::abi::Driver::name) != 0) return nullptr;
    return reinterpret_cast<const weft::abi::Driver*>(operations);
}

}  // namespace

bool weftdv_is_supported(ibv_device* device) { return driver_of(device) != nullptr; }

int weftdv_query_device(ibv_context* context, weftdv_device_attr* attr) {
    const weft::abi::Driver* driver = driver_of(context->device);
    return driver != nullptr ? driver->query_device(context, attr) : EOPNOTSUPP;
}

ibv_mr* weftdv_alloc_mr(ibv_pd* pd, uint32_t max_pages) {
    const weft::abi::Driver* driver = driver_of(pd->context->device);
    if (driver != nullptr) return driver->allocate_fast_region(pd, max_pages);
    errno = EOPNOTSUPP;
    return nullptr;
}

void weftdv_fastreg_init_va(weftdv_fastreg* request, ibv_mr* mr, uint32_t key, unsigned int access,
                            void* address, size_t length) {
    const auto page_size = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
    const uint64_t start = weft::address_of(address);
    const uint64_t offset = start % page_size;
    // A count that does not fit is above every depth anyway.
    const __uint128_t pages = (__uint128_t{offset} + length + page_size - 1) / page_size;
    weftdv_fastreg_init_dma(request, mr, key, access, start, length, nullptr,
                            static_cast<uint32_t>(std::min<__uint128_t>(pages, UINT32_MAX)), page_size,
                            offset);
    request->first_page = weft::pointer_from(start - offset);
}

void weftdv_fastreg_init_dma(weftdv_fastreg* request, ibv_mr* mr, uint32_t key, unsigned int access,
                             uint64_t dma_handle, uint64_t length, void* const* pages, uint32_t num_pages,
                             uint64_t page_size, uint64_t first_page_offset) {
    *request = {.wr = {.opcode = IBV_WR_DRIVER1},
                .mr = mr,
                .key = key,
                .access = access,
                .iova = dma_handle,
                .length = length,
                .page_size = page_size,
                .first_page_offset = first_page_offset,
                .pages = pages,
                .num_pages = num_pages};
}

uint64_t weftdv_max_transfer(uint32_t max_pages, uint64_t page_size, uint64_t first_page_offset) {
    if (max_pages == 0 || page_size == 0) return 0;
    const uint64_t offset =
        first_page_offset == WEFTDV_ANY_OFFSET ? page_size - 1 : first_page_offset % page_size;
    return weft::bytes_in_pages(max_pages, page_size, offset);
}
