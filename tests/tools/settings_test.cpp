// Settings as text: values, the table, variables and TOML.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "core/settings/quantity.hpp"
#include "core/settings/setting_kinds.hpp"
#include "tools/cli/command/configuration.hpp"
#include "tools/cli/command/profile.hpp"

namespace weft::command {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr std::uint64_t gibibyte = 1 << 30;

template <typename T>
std::string error_of(const Result<T, std::string>& result) {
    return result ? "no error" : result.error();
}

Result<Settings, std::string> with(std::string_view key, const std::string& text) {
    return find_setting(key).and_then(
        [&](const Setting* setting) { return settings_from(Assignments{{setting, text, "test"}}); });
}

Result<Settings, std::string> from_toml(std::string_view text) {
    return parse_settings_file(text, "my.toml").and_then([](const SettingsFile& file) {
        return settings_from(file.assignments);
    });
}

TEST(Sizes, AreReadAsPeopleWriteThem) {
    const std::pair<const char*, std::uint64_t> sizes[] = {{"128GiB", 128 * gibibyte},
                                                           {"128 gib", 128 * gibibyte},
                                                           {"128G", 128 * gibibyte},
                                                           {"128GB", 128'000'000'000},
                                                           {"1.5KiB", 1536},
                                                           {"0.25TiB", 256 * gibibyte},
                                                           {"65_536", 65'536},
                                                           {"0x1000", 4096},
                                                           {"010", 10},
                                                           {"64B", 64},
                                                           {"18446744073709551615", unlimited}};
    for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text), bytes) << text;
}

TEST(Sizes, ThatAreAmbiguousOrTooLargeAreRefused) {
    for (const char* text :
         {"", "GiB", ".GiB", "-1", "1,000", "1.000", "1.1KiB", "1.2.3KiB", "1e3", "4 pages", "0x", "_1",
          "1 0", "16384PiB", "18446744073709551616", "0.00000000000000000000001PiB"}) {
        EXPECT_EQ(parse_size(text), std::nullopt) << text;
    }
}

TEST(Durations, NeedAUnit) {
    EXPECT_EQ(parse_duration("250ms"), 250ms);
    EXPECT_EQ(parse_duration("1.5 s"), 1500ms);
    EXPECT_EQ(parse_duration("2min"), 120s);
    for (const char* text : {"10", "0.5ms", "-1s", "1m", "9999999999999999999ms"}) {
        EXPECT_EQ(parse_duration(text), std::nullopt) << text;
    }
}

TEST(Values, ReadBackAsTheyWereWritten) {
    std::mt19937_64 random{1};
    for (int i = 0; i < 2000; ++i) {
        const std::uint64_t bits = random();
        const std::uint64_t bytes = bits >> 50 << (i % 51);
        ASSERT_EQ(parse_size(format_size(bytes)), bytes);
        const std::chrono::milliseconds time{bits % 500 * (i % 2 == 0 ? 1 : 30'000)};
        ASSERT_EQ(parse_duration(format_duration(time)), time);
        const std::uint64_t mask = (bits & 0xffff'f000) | 0x1000ULL << (i % 20);
        ASSERT_EQ(kind::PageSizes::parse(kind::PageSizes::show(mask)), mask);
    }
}

TEST(SettingTable, AcceptsEveryDefault) {
    for (const Setting& setting : setting_table()) {
        const std::string text = setting.show(Settings{});
        const auto settings = with(setting.key, text);
        ASSERT_TRUE(settings) << settings.error();
        EXPECT_EQ(setting.show(*settings), text);
    }
}

TEST(SettingTable, GivesEachSettingItsOwnVariable) {
    std::set<std::string> names{config_variable, files_variable};
    for (const Setting& setting : setting_table()) EXPECT_TRUE(names.insert(setting.variable()).second);
    EXPECT_EQ(find_setting("port_mapper.query").value()->variable(), "WEFT_PORT_MAPPER_QUERY");
}

TEST(SettingTable, ReadsEachKindOfValue) {
    EXPECT_EQ(with("poller", "IO-URING")->poller, Poller::io_uring);
    EXPECT_FALSE(with("mpa.crc", " off ")->mpa.crc);
    EXPECT_EQ(with("mpa.rtr", "write, send")->mpa.rtr, (RtrSet{.send = true, .write = true}));
    EXPECT_FALSE(with("mpa.rtr", "none")->mpa.rtr.any());
    EXPECT_EQ(with("mpa.max_fpdu", "auto")->mpa.max_fpdu, 0U);
    EXPECT_EQ(with("max_mr_size", "unlimited")->max_mr_size, unlimited);
    EXPECT_EQ(with("page_sizes", "4KiB-16KiB, 2MiB")->page_sizes, 0x20'7000U);
}

TEST(SettingTable, TakesBothEndsOfARangeAndNothingBeyond) {
    EXPECT_EQ(with("mpa.max_fpdu", "136")->mpa.max_fpdu, 136U);
    EXPECT_EQ(with("max_send_sge", "32")->max_send_sge, 32U);
    const std::pair<const char*, const char*> refused[] = {
        {"mpa.max_fpdu", "135"},     {"mpa.max_fpdu", "64KiB"},   {"max_send_sge", "0"},
        {"max_send_sge", "33"},      {"max_qp", "4294967297"},    {"max_inline_data", "unlimited"},
        {"mpa.setup_timeout", "0s"}, {"mpa.rtr", "none,read"},    {"mpa.rtr", ""},
        {"page_sizes", "12KiB"},     {"page_sizes", "2MiB-4KiB"}, {"profile", "a\033[2Jb"}};
    for (const auto& [key, text] : refused)
        EXPECT_THAT(error_of(with(key, text)), HasSubstr("cannot be")) << text;
    EXPECT_THAT(error_of(with("max_mr", "8388608")), HasSubstr("together they may not exceed 8388608"));
}

TEST(SettingTable, ReadsWhenAFaultStrikes) {
    for (const char* text : {"never", "5", "5-8", "5-", "0.1%", "100%"})
        EXPECT_EQ(kind::When::show(with("fault.drop", text)->fault.drop), text);
    for (const char* text : {"0", "8-5", "-5", "5--", "%", "101%", "-1%", "nan%", "1x%"})
        EXPECT_THAT(error_of(with("fault.drop", text)), HasSubstr("cannot be")) << text;
}

TEST(SettingTable, NamesTheKeyTheValueAndTheWayOut) {
    EXPECT_EQ(error_of(with("max_send_sge", "99")), "test: max_send_sge cannot be '99': it takes 1 to 32");
    EXPECT_THAT(error_of(with("poller", "epol")), HasSubstr("did you mean epoll?"));
    EXPECT_THAT(error_of(with("max_fast_reg_page", "1")), HasSubstr("did you mean max_fast_reg_pages?"));
    EXPECT_THAT(error_of(with("crc", "1")), HasSubstr("did you mean mpa.crc?"));
    EXPECT_THAT(error_of(with("mpa.poller", "1")), HasSubstr("did you mean poller?"));
    EXPECT_THAT(error_of(with("colour", "1")), HasSubstr("`weft settings` lists them"));
}

TEST(Variables, BeatWhatWasReadFromFiles) {
    const auto file = parse_settings_file("max_ird = 3\nmax_ord = 4\nprofile = 'a;b\\c=d'", "my.toml");
    const auto settings = settings_from(
        Environment{{files_variable, pack_file_settings(file->assignments, {})}, {"WEFT_MAX_ORD", "5"}});
    ASSERT_TRUE(settings) << settings.error();
    EXPECT_EQ(settings->max_ird, 3U);
    EXPECT_EQ(settings->max_ord, 5U);
    EXPECT_EQ(settings->profile, "a;b\\c=d");
}

TEST(Variables, AreRefusedIfMisspeltAndIgnoredIfUnrelated) {
    EXPECT_THAT(error_of(settings_from(Environment{{"WEFT_MPA_CRC32", "1"}})),
                HasSubstr("mean WEFT_MPA_CRC?"));
    EXPECT_TRUE(settings_from(Environment{{"WEFT_HOME", "/opt/weft"}, {"WEFT_LOG", ""}}));
}

TEST(Variables, CannotChangeTheProfileBehindTheCommandsBack) {
    const auto configuration = SettingOptions{}.resolve({{profile_variable, "chelsio-t3"}});
    Environment variables = configuration->variables;
    EXPECT_EQ(settings_from(variables)->max_fast_reg_pages, 10U);
    variables[profile_variable] = "siw";
    EXPECT_THAT(error_of(settings_from(variables)), HasSubstr("run `weft run` or `weft env` again"));
}

TEST(Toml, ReadsTheSameHoweverItWasSaved) {
    for (const char* text : {
             "max_registered_bytes = \"128GiB\"\n[mpa]\nrtr = [\"write\", \"read\"]\ncrc = false\n",
             "\xef\xbb\xbfmax_registered_bytes = '128 GiB'\r\n[mpa]\r\nrtr = 'read,write'\r\ncrc = 'off'\r\n",
             "\xef\xbb\xbfmax_registered_bytes = 128GiB # budget\r\nmpa.rtr = read, write\r\nmpa.crc = False",
             "max_registered_bytes = 137_438_953_472\nmpa = {rtr = ['read', 'write'], crc = false}",
         }) {
        const auto settings = from_toml(text);
        ASSERT_TRUE(settings) << settings.error();
        EXPECT_EQ(settings->max_registered_bytes, 128 * gibibyte);
        EXPECT_EQ(settings->mpa.rtr, (RtrSet{.write = true, .read = true}));
        EXPECT_FALSE(settings->mpa.crc);
    }
}

TEST(Toml, AMistakeNamesTheLineAndTheKey) {
    const std::pair<std::string_view, const char*> mistakes[] = {
        {"\r\n\r\nmax_ird = 300\r\n", "my.toml:3: max_ird cannot be '300'"},
        {"max_cqe = 1.000", "my.toml:1: max_cqe cannot be '1.0'"},
        {"max_mr_size = 12GiBs", "my.toml:1: max_mr_size cannot be '12GiBs'"},
        {"max_ord = 0\nmax_ird = 0", "my.toml:1: max_ord"},
        {"[mpa]\nmarker = true", "my.toml:2: there is no setting 'mpa.marker'; did you mean mpa.markers?"},
        {"max_ird = 1\nmax_ird = 2", "my.toml:2: cannot read `max_ird = 2`"},
        {"\nlog = \"warn\n", "my.toml:2: cannot read `log = \"warn`"},
        {"log = 1979-05-27", "my.toml:1: log must be text"},
        {"[about]\nmax_ird = 1", "my.toml:2: there is no key 'about.max_ird'"},
        {"[about.unconfirmed]\nmax_irb = 'x'", "my.toml:2: there is no setting 'max_irb'"},
        {{"\xff\xfel\0o\0g\0", 8}, "my.toml is UTF-16"},
    };
    for (const auto& [text, message] : mistakes) EXPECT_THAT(error_of(from_toml(text)), HasSubstr(message));
}

TEST(Toml, DamagedFilesAreReadOrRefusedByName) {
    std::mt19937 random{2};
    constexpr std::string_view noise = "\n\r =#[]{}\"'.,\\0x\xff";
    for (const BuiltInProfile& profile : built_in_profiles()) {
        for (int i = 0; i < 100; ++i) {
            std::string text{profile.toml.substr(0, 1 + random() % profile.toml.size())};
            for (int hit = 0; hit < 3; ++hit) text[random() % text.size()] = noise[random() % noise.size()];
            const auto file = parse_settings_file(text, "my.toml");
            ASSERT_TRUE(file || file.error().starts_with("my.toml:")) << text;
        }
    }
}

TEST(Profiles, AreValidAndCiteTheirSources) {
    for (const BuiltInProfile& profile : built_in_profiles()) {
        const auto file = load_profile(std::string{profile.name});
        ASSERT_TRUE(file) << file.error();
        EXPECT_TRUE(settings_from(file->assignments)) << profile.name;
        EXPECT_NE(file->description, "");
        EXPECT_EQ(file->sources.empty(), file->assignments.empty()) << profile.name;
    }
}

}  // namespace
}  // namespace weft::command
