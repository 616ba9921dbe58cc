// Tables, as the subcommands print them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace weft {

using TableRow = std::vector<std::string>;

// The first `words` columns are set to the left, and the rest to the right.
inline std::string as_table(const std::vector<TableRow>& rows, std::size_t words = SIZE_MAX) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const TableRow& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const TableRow& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::size_t padding = widths[i] - row[i].size();
            if (i >= words) text.append(padding, ' ');
            text += row[i];
            if (i + 1 < row.size()) text.append(2 + (i < words ? padding : 0), ' ');
        }
        text += '\n';
    }
    return text;
}

}  // namespace weft
