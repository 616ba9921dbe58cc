// The provider's operator new calls this one. libstdc++'s would call back the provider's, once both are in
// one library, and never return.
#include <cstdlib>
#include <new>

// It needs no operator delete: libstdc++'s operator delete calls free.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return std::malloc(size == 0 ? 1 : size);
}
