// `weft manual PAGE`: writes a man page from the tables of subcommands and settings. The build runs it.
#include <fmt/core.h>

#include "core/settings/setting_table.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/command/subcommand.hpp"

namespace weft::command {
namespace {

constexpr std::string_view introduction = R"(.SH NAME
weft \- a software RDMA device
.SH SYNOPSIS
.B weft
.I SUBCOMMAND
.RI [ OPTIONS ]
.br
.B weft
.BR \-\-help " | " \-\-version
.SH DESCRIPTION
.B weft run
gives an unmodified libibverbs or librdmacm program one device,
.BR weft0 ,
which speaks iWARP or RoCEv2.
It needs no card, kernel module, daemon or root.
Programs that are not started under it are not affected.
.PP
A process under weft does not see real cards.
Static and setuid programs, and the kernel's own clients, cannot use it.
.SH SUBCOMMANDS
)";

constexpr std::string_view conclusion = R"(.SH EXIT STATUS
0 on success, 1 on failure, and 2 for a mistake in the options or settings.
.B weft run
has the status of its command: 127 if that is missing, and 126 if it cannot be run.
.SH SEE ALSO
.BR weft\-settings (7),
.BR weftdv (7),
.BR rping (1)
)";

constexpr std::string_view about_settings = R"(.SH NAME
weft\-settings \- the settings of the weft RDMA device
.SH DESCRIPTION
The setting
.I a.b
is given by the flag
.BI "\-\-set " a.b = VALUE\fR,\fP
by the variable
.BR WEFT_A_B ,
by a key in the TOML file that
.B \-\-config
or
.B WEFT_CONFIG
names, or by a profile.
The first of these that sets it wins.
.B weft settings
shows each value and its source.
.SH SETTINGS
)";

// Text for one line of roff. What help texts put in backquotes is set in bold.
std::string roff(std::string_view text) {
    std::string escaped = "\\&";
    bool in_code = false;
    for (const char letter : text) {
        if (letter == '`') {
            escaped += std::exchange(in_code, !in_code) ? "\\fR" : "\\fB";
        } else if (letter == '-') {
            escaped += "\\-";
        } else if (letter == '\\') {
            escaped += "\\e";
        } else {
            escaped += letter == '\n' ? ' ' : letter;
        }
    }
    return escaped;
}

void print_heading(std::string_view title, int section) {
    fmt::print(".TH {} {} \"\" \"weft {}\"\n.nh\n.ad l\n", title, section, WEFT_VERSION);
}

void print_subcommand(const std::string& name, const RegisteredSubcommand& entry) {
    const auto subcommand = entry.make();
    const Usage usage = subcommand->usage();
    std::string synopsis = fmt::format("weft {} [OPTIONS]", name);
    for (const Option& option : usage.options) {
        if (!option.name.starts_with('-')) synopsis += " " + option.name;
    }
    if (usage.command != nullptr) synopsis += " [--] COMMAND...";
    fmt::print(".SS {}\n{}\n", roff(synopsis), roff(entry.summary));
    for (const Option& option : usage.options) {
        if (option.help.empty()) continue;
        const std::string value = option.name.starts_with('-') ? option.value_name : "";
        fmt::print(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(option.name), roff(value), roff(option.help));
    }
    if (!usage.footer.empty()) fmt::print(".PP\n{}\n", roff(usage.footer));
}

void print_command_page() {
    print_heading("WEFT", 1);
    fmt::print("{}", introduction);
    for (const auto& [name, entry] : subcommands()) {
        if (entry.is_listed()) print_subcommand(name, entry);
    }
    fmt::print("{}", conclusion);
}

void print_settings_page() {
    print_heading("WEFT\\-SETTINGS", 7);
    fmt::print("{}", about_settings);
    for (const Setting& setting : setting_table()) {
        const std::string value = setting.show(Settings{});
        fmt::print(".TP\n\\fB{}\\fR, \\fB{}\\fR\n{}\nTakes {}.\nDefault: {}.\n", roff(setting.key),
                   setting.variable(), roff(setting.help), roff(setting.accepts),
                   value.empty() ? "not set" : roff(value));
    }
    fmt::print(".SH SEE ALSO\n.BR weft (1)\n");
}

class ManualCommand : public Subcommand {
public:
    Usage usage() override { return {.options = {{"PAGE", &page_, "weft.1 or weft-settings.7"}}}; }

    int run() override {
        if (page_ == "weft.1") {
            print_command_page();
        } else if (page_ == "weft-settings.7") {
            print_settings_page();
        } else {
            return stop(exit_bad_usage,
                        fmt::format("there is no page '{}': take weft.1 or weft-settings.7", page_));
        }
        return 0;
    }

private:
    std::string page_ = "weft.1";
};

const Registration<ManualCommand> manual_command{"manual", ""};

}  // namespace
}  // namespace weft::command
