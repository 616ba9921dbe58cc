// From release 18, clang names this function differently than g++ did when it built the system's fmt 9.
#include <fmt/format.h>

template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
