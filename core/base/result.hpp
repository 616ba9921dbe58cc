// `Result`, which holds a value or an error, and the WEFT_TRY macro that passes an error on.
#pragma once

#include <system_error>
#include <tl/expected.hpp>
#include <utility>

namespace weft {

template <typename T = void, typename Error = std::errc>
using Result = tl::expected<T, Error>;

template <typename Error>
auto failure(Error&& error) {
    return tl::make_unexpected(std::forward<Error>(error));
}

}  // namespace weft

// Leaves the function with the error of a result that has one.
#define WEFT_TRY(expression)                                                           \
    do {                                                                               \
        if (auto outcome_ = (expression); !outcome_) return failure(outcome_.error()); \
    } while (false)
