// The JSON writer's layouts, and what it makes of any bytes that a peer sends.
#include <gtest/gtest.h>

#include "core/base/json_writer.hpp"

namespace weft {

TEST(Json, IndentsAllButEmptyBrackets) {
    JsonWriter json{'{', JsonWriter::Layout::indented};
    json.array("a").elements(1, true).close().object("b");
    EXPECT_EQ(json.take(), "{\n  \"a\": [\n    1,\n    true\n  ],\n  \"b\": {}\n}");
}

TEST(Json, AnyBytesStayText) {
    JsonWriter json{'['};
    EXPECT_EQ(json.elements("\"\\\n[", "§€😀").take(), R"(["\"\\\u000a[","§€😀"])");
    // A stray byte, an overlong form, a surrogate, a code beyond U+10FFFF, and a character that is cut short.
    json.elements("\xff", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82");
    EXPECT_EQ(json.take(), R"(["�","��","���","����","��"])");
}

}  // namespace weft
