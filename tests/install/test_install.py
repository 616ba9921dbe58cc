"""What `meson install` leaves: a tree that works from anywhere, with its manual and completion."""

import re
import subprocess
import sys

import pytest

from harness.process import Process
from support.stage import BUILD, SOURCE, copy_for_everyone


def output_of(*command, **how):
    return subprocess.check_output([str(word) for word in command], text=True, **how)


@pytest.fixture(scope="module")
def prefix(stage, tmp_path_factory):
    """An installation, moved away from where it was made."""
    destination = tmp_path_factory.mktemp("installed")
    Process(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", destination]).wait()
    (command,) = destination.glob("**/bin/weft")
    return copy_for_everyone(command.parents[1], stage / "moved")


def only(prefix, name):
    (path,) = prefix.rglob(name)
    return path


def test_a_moved_installation_runs_rping(host, prefix, port):
    rping = [prefix / "bin/weft", "run", "rping", "-a", "127.0.0.1", "-p", port, "-C", 2, "-V"]
    server = host.spawn(*rping, "-s").wait_for_listener(port)
    assert str(only(prefix, "libweft.so")) in open(f"/proc/{server.pid}/maps").read()
    assert "rdma-ping-1" in host.spawn(*rping, "-c", "-v").wait().stdout
    server.wait()


def test_it_installs_nothing_that_other_programs_would_load(prefix):
    assert {path.name for path in prefix.iterdir()} <= {"bin", "include", "lib", "lib64", "share"}
    public = {path.name.partition(".")[0] for path in prefix.rglob("*.so*") if path.parent.name != "weft"}
    assert public == {"libweftdv"}


def test_pkg_config_follows_the_move(host, prefix):
    where = {"PKG_CONFIG_PATH": str(only(prefix, "weftdv.pc").parent)}
    flags = output_of("/usr/bin/pkg-config", "--cflags", "--libs", "weftdv", "librdmacm", env=where).split()
    example = host.scratch / "example"
    output_of("cc", SOURCE / "examples/fast_registration.c", SOURCE / "examples/loopback.c", *flags,
              f"-Wl,-rpath,{only(prefix, 'libweftdv.so').parent}", "-o", example)
    example.chmod(0o755)
    host.spawn(prefix / "bin/weft", "run", example).wait()


def exports_of(library):
    names = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    return {name.partition("@")[0] for name in names}


def test_only_the_intended_symbols_are_exported(prefix):
    assert exports_of(only(prefix, "libweft.so")) == set()
    for module in prefix.rglob("libweft-dpdk.so"):
        assert exports_of(module) == {"weft_dpdk_module"}
    documented = {page.stem for page in prefix.rglob("weftdv_*.3")}
    assert exports_of(only(prefix, "libweftdv.so")) == documented | {"WEFTDV_1.0"}
    libc = exports_of(output_of("cc", "-print-file-name=libc.so.6").strip())
    shim = exports_of(only(prefix, "libweft-shim.so"))
    assert shim - libc == {"weft_shim_attach_1", "weft_shim_watch_memory_1",
                           "weft_shim_note_background_thread_1", "__asan_default_options"}


def test_the_shim_initialises_no_variable_at_start(build):
    """Other libraries start first and call it, as UCX's does to make a thread."""
    symbols = output_of("nm", build / "provider/libweft-shim.so")
    assert "find_next" in symbols and "_GLOBAL__sub_I" not in symbols


def test_the_shim_brings_no_library_into_a_process(prefix):
    dynamic = output_of("readelf", "--dynamic", only(prefix, "libweft-shim.so"))
    assert re.findall(r"NEEDED.*\[(?!ld-linux)(.*)\]", dynamic) == ["libc.so.6"]


def rendered(host, prefix, page):
    manual = host.spawn("man", "--warnings", "-M", prefix / "share/man", page, env={"MANWIDTH": "500"}).wait()
    assert manual.stderr == ""
    return manual.stdout


def subcommands_of(host):
    names = re.findall(r"(?m)^  (\w+) ", host.command("--help").stdout)
    assert {"run", "probe"} <= set(names)
    return names


def options_in(text):
    return set(re.findall(r"(?m)^ {2,7}(?:-\w, ?)?(--[\w-]+)", text))


def options_of(host, subcommand):
    return options_in(host.command(subcommand, "--help").stdout) - {"--help"}


def test_the_manual_has_every_subcommand_option_and_setting(host, prefix):
    sections = dict(re.findall(r"(?ms)^   weft (\w+) (.*?)(?=^ {0,3}\S)", rendered(host, prefix, "weft")))
    assert list(sections) == subcommands_of(host)
    for name, text in sections.items():
        assert options_in(text) == options_of(host, name)
    keys = re.findall(r"(?m)^(\S+) = ", host.command("settings").stdout)
    assert re.findall(r"(?m)^ +(\S+), WEFT_", rendered(host, prefix, "weft-settings")) == keys


def test_every_subcommand_and_option_can_be_completed(host):
    def offered(*words):
        return set(re.findall(r"(?m)^word (.*)", host.command("complete", "--", *words).stdout))
    assert offered("") == set(subcommands_of(host))
    for name in subcommands_of(host):
        assert offered(name, "-") == options_of(host, name) | {"--help"}


# What is typed before the tab key, and the words that the line then has.
COMPLETIONS = {
    "doc": "doctor",
    "run --prot": "run --protocol",
    "run --protocol r": "run --protocol roce",
    "run --protocol=r": "run --protocol=roce",
    "run --profile intel": "run --profile intel-e810",
    "run --set mpa.mark\tf": "run --set mpa.markers=false",
    "run --set=poller=e": "run --set=poller=epoll",
    "run --config my": "run --config my.toml",
    "run --config=my": "run --config=my.toml",
    "env --format sy": "env --format systemd",
    "profiles si": "profiles siw",
    "run --set log=info ibv_devin": "run --set log=info ibv_devinfo",
    "run -- cat my": "run -- cat my.toml",
}

# Types its first argument into the shell that the others start, once that shows its prompt.
TYPIST = """
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[2], sys.argv[2:])
def await_prompt():
    seen = b""
    while b"ready>" not in seen.partition(b"finished")[2]:
        seen += os.read(terminal, 4096)
for line in sys.argv[1].splitlines():
    await_prompt()
    os.write(terminal, line.encode() + b"\\n")
await_prompt()
"""


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_the_tab_key_completes(host, prefix, shell):
    (host.scratch / "my.toml").touch()
    common = f"""PS1='ready>'; echo finished
        weft() {{
            if [[ $1 == complete ]]; then {prefix}/bin/weft "$@"; else echo "$*" >>lines; echo finished; fi
        }}
    """
    (host.scratch / ".bashrc").write_text(f". /usr/share/bash-completion/bash_completion\n{common}")
    (host.scratch / ".zshrc").write_text(
        f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -u -D\n{common}")
    for file in host.scratch.iterdir():
        file.chmod(0o644)
    typed = "".join(f"weft {start}\t\n" for start in COMPLETIONS)
    host.spawn(sys.executable, "-c", TYPIST, typed, shell, "-i",
               env={"TERM": "xterm", "XDG_DATA_DIRS": str(prefix / "share")}).wait()
    assert (host.scratch / "lines").read_text().splitlines() == list(COMPLETIONS.values())
