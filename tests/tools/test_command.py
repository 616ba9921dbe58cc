"""The weft command: how it starts programs, where settings come from, and its files."""

import os
import re
import shutil
import signal
import stat
from pathlib import Path

import pytest

from support.stage import IS_ROOT, SOURCE, USER_ID, copy_for_everyone, make_user_directory


def environment_of(process):
    """Reads the output of `env -0`."""
    return dict(entry.split("=", 1) for entry in process.stdout.split("\0") if entry)


def values_of(process):
    """Reads the output of `weft settings`."""
    return dict(re.findall(r"(?m)^(\S+) = (.*)  \(", process.stdout))


def device_limit(process, name):
    """Reads the output of `ibv_devinfo -v`."""
    return int(re.search(rf"\s{name}:\s+(\w+)", process.stdout)[1], 0)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(0o755)
    path.write_text(text)
    path.chmod(0o644)
    return path


def sysfs_of(host, **how):
    return Path(environment_of(host.run("env", "-0", **how))["SYSFS_PATH"])


def test_version_is_the_projects(host):
    version = re.search(r"version: '(.+)'", (SOURCE / "meson.build").read_text())[1]
    assert host.command("--version").stdout == f"weft {version}\n"


def test_run_becomes_the_command(host):
    process = host.run("sh", "-c", "echo $$; exit 7", status=7)
    assert process.stdout == f"{process.pid}\n"
    host.run("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_run_leaves_the_commands_words_alone(host, separator):
    words = ["--set", "x", "--", "[a,b]", "", "-h", "env", "a b", "--profile=none"]
    process = host.command("run", "--set", "log=warn", *separator, "printf", r"%s\n", *words)
    assert process.stdout.splitlines() == words


@pytest.mark.parametrize("arguments, status, message", [
    (["run"], 2, "needs a command"),
    (["run", "no-such-program"], 127, "cannot run 'no-such-program'"),
    (["run", "/etc/passwd"], 126, "cannot run '/etc/passwd': Permission denied"),
    (["run", "--profil", "siw", "true"], 2, "did you mean --profile?"),
    (["run", "--profile", "chelsio-t7", "true"], 2, "there is no profile 'chelsio-t7'"),
    (["run", "--profile", "./missing.toml", "true"], 2, "missing.toml: No such file"),
    (["run", "--config", "/tmp", "true"], 2, "cannot read /tmp: Is a directory"),
    (["run", "--config", "/dev/zero", "true"], 2, "too large"),
    (["run", "--set", "max_ird", "true"], 2, "--set takes KEY=VALUE, not 'max_ird'"),
    (["run", "--set", "max_ird=\033[2J", "true"], 2, r"cannot be '\x1b[2J'"),
    (["run", "--set", "max_ird=\x9b2J\xb5", "true"], 2, "cannot be '\\xc2\\x9b2J\xb5'"),
    (["run", "--protocol", "iwrap", "true"], 2, "did you mean iwarp?"),
    (["run", "--set"], 2, "--set"),
    (["env", "true"], 2, "does not take 'true'"),
    (["env", "--format", "csh"], 2, "it takes shell, systemd or mpirun"),
    (["decode", "--verbos", "x"], 2, "did you mean --verbose?"),
    (["docter"], 2, "did you mean doctor?"),
    (["rping", "-s"], 2, "`weft run COMMAND...` runs a program"),
])
def test_a_mistake_gets_one_line(host, arguments, status, message):
    process = host.command(*arguments, status=status)
    assert process.stdout == ""
    assert process.stderr.count("\n") == 1 and message in process.stderr


@pytest.mark.parametrize("arguments", ["--version", "env", "doctor", "probe --list", "probe --print-target"])
def test_output_that_cannot_be_written_is_a_failure(host, arguments):
    process = host.spawn("sh", "-c", f'exec "$0" {arguments} >/dev/full', host.weft).wait(status=1)
    assert "cannot write" in process.stderr


@pytest.mark.parametrize("before", [
    "", 'a = "#"\n', "a = '\\'\n", 'a = "\\""\n', 'a = """"""""\n', "# it's\n"])
def test_tables_nested_without_end_are_refused(host, before):
    config = write(host.scratch / "deep.toml", before + "[" + "a." * 400_000 + "a]")
    assert "deep.toml has more than" in host.command("settings", "--config", config, status=2).stderr


@pytest.mark.parametrize("form", ["# {}", 'description = "\\"{}"', "description = '''it's\n{}'''"])
def test_dots_in_comments_and_strings_nest_nothing(host, form):
    config = write(host.scratch / "wordy.toml", "max_qp = 4321\n[about]\n" + form.format("." * 20_000))
    assert "4321" in host.command("settings", "--config", config).stdout


def test_unknown_variables_stop_the_run_only_if_they_look_like_settings(host):
    assert "did you mean WEFT_LOG?" in host.run("true", env={"WEFT_LGO": "info"}, status=2).stderr
    assert "WEFT_HOME is not a setting" in host.run("true", env={"WEFT_HOME": "/opt"}).stderr


def test_flag_beats_environment_beats_file_beats_profile(host):
    config = write(host.scratch / "my.toml", 'profile = "chelsio-t3"\nmax_cq = 1\nmax_qp = 1\nmax_cqe = 1\n')
    process = host.command("run", "--config", config, "--set", "max_cq=3", "ibv_devinfo", "-v",
                           env={"WEFT_MAX_CQ": "wrong", "WEFT_MAX_QP": "2"})
    limits = [device_limit(process, name) for name in ("max_cq", "max_qp", "max_cqe", "max_qp_wr")]
    assert limits == [3, 2, 1, 1023]


def test_an_inner_run_inherits_what_it_does_not_replace(host):
    write(host.scratch / "my.toml", "max_qp = 5\n")
    process = host.command("run", "--profile", "chelsio-t3", "--config", "my.toml", "--set", "max_cq=6",
                           "env", "-C", "/", host.weft, "run", "--profile", "siw", "ibv_devinfo", "-v")
    limits = [device_limit(process, name) for name in ("max_qp", "max_cq", "max_qp_wr", "max_mr_size")]
    assert limits == [5, 6, 32768, 2**64 - 1]


def test_an_inner_run_adds_nothing_twice(host):
    own = {"LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    once = environment_of(host.run("env", "-0", env=own))
    assert once["LD_PRELOAD"] == f"{host.build}/provider/libweft-shim.so:libm.so.6"
    assert once["ASAN_OPTIONS"] == "verify_asan_link_order=0:detect_leaks=0"
    assert environment_of(host.run(host.weft, "run", "env", "-0", env=own)) == once


def test_env_exports_what_run_sets(host):
    profile = write(host.scratch / "it's a $(false); `\"\\.toml", "max_qp = 9\n")
    script = 'eval "$("$0" env --profile "$1")" && exec env -0'
    exported = environment_of(host.spawn("sh", "-c", script, host.weft, profile).wait())
    exported.pop("PWD")
    assert exported == environment_of(host.command("run", "--profile", profile, "env", "-0"))

    # Within double quotes, systemd and the shell follow the same rules.
    for_systemd = host.command("env", "--profile", profile, "--format=systemd").stdout
    unit = write(host.scratch / "unit.env", for_systemd)
    assert device_limit(host.spawn("sh", "-ac", '. "$0"; ibv_devinfo -v', unit).wait(), "max_qp") == 9

    forwarded = host.command("env", "--profile", profile, "--format=mpirun").stdout.split()
    assert set(forwarded[1::2]) >= set(exported) - {"HOME", "LC_ALL", "PATH", "LD_LIBRARY_PATH"}
    assert set(forwarded[::2]) == {"-x"}


def test_after_env_a_variable_changes_a_setting_but_not_the_profile(host):
    script = 'eval "$("$0" env --profile chelsio-t3)" && env "$1" ibv_devinfo -v'
    changed = host.spawn("sh", "-c", script, host.weft, "WEFT_MAX_CQE=7").wait()
    assert (device_limit(changed, "max_cqe"), device_limit(changed, "max_qp_wr")) == (7, 1023)
    stale = host.spawn("sh", "-c", script, host.weft, "WEFT_PROFILE=siw").wait(status=None)
    assert stale.status > 0 and "run `weft run` or `weft env` again" in stale.stderr


def test_a_users_profile_builds_on_another(host):
    write(host.scratch / "cards/base.toml", 'profile = "chelsio-t3"\nmax_ird = 2\nmax_ord = 2\n')
    write(host.scratch / "cards/mine.toml",
          'profile = "base.toml"\nmax_ord = 3\n[about.unconfirmed]\nmax_ord = "a guess\\u001b"\n')
    values = values_of(host.command("settings", "--profile", "cards/mine.toml"))
    assert [values[key] for key in ("max_fast_reg_pages", "max_ird", "max_ord")] == ["10", "2", "3"]
    table = host.command("profiles", "cards/mine.toml", "siw").stdout
    assert re.search(r"(?m)^max_ord +128 +3 \? +128$", table) and r"max_ord: a guess\x1b" in table


def test_a_profile_cannot_build_on_itself(host):
    write(host.scratch / "a.toml", 'profile = "b.toml"')
    write(host.scratch / "b.toml", 'profile = "./a.toml"')
    assert "b.toml:1: profile" in host.command("settings", "--profile", "a.toml", status=2).stderr


def test_every_profile_file_is_built_in(host):
    files = sorted((SOURCE / "tools/cli/profiles").glob("*.toml"))
    heading = host.command("profiles").stdout.splitlines()[0]
    assert sorted(heading.split()[1:]) == sorted(file.stem for file in files)
    for file in files:
        assert host.command("profiles", "--show", file.stem).stdout == file.read_text()


@pytest.mark.parametrize("page, arguments", [
    ("settings.md", ["settings", "--markdown"]),
    ("settings.md", ["profiles"]),
])
def test_the_manual_has_the_commands_table(host, page, arguments):
    table = host.command(*arguments).stdout.split("\n\n")[0].strip()
    up_to_date = f"\n{table}\n" in (SOURCE / "docs" / page).read_text()
    assert up_to_date, f"put the table from `weft {' '.join(arguments)}` into docs/{page}"


def test_concurrent_runs_share_one_private_tree(host):
    runs = [host.start("sh", "-c", "echo $SYSFS_PATH; ibv_devices") for _ in range(12)]
    (output,) = {run.wait().stdout for run in runs}
    assert "weft0" in output
    directory = Path(output.splitlines()[0]).parent
    assert directory == host.scratch / ".local/state/weft"
    assert (stat.S_IMODE(directory.stat().st_mode), directory.stat().st_uid) == (0o700, USER_ID)


def test_a_damaged_tree_is_mended(host):
    before = host.run("ibv_devices").stdout
    tree = sysfs_of(host)
    shutil.rmtree(tree / "class/infiniband_verbs")
    (tree / "class/infiniband/weft0/node_guid").chmod(0o644)
    (tree / "class/infiniband/weft0/node_guid").write_text("")
    assert host.run("ibv_devices").stdout == before


def test_no_home_is_needed(host):
    homeless = {"HOME": None, "TMPDIR": str(host.scratch)}
    assert sysfs_of(host, env=homeless).parent == host.scratch / f"weft-{USER_ID}"
    assert "weft0" in host.run("ibv_devices", env=homeless).stdout


@pytest.mark.parametrize("flaw", ["link", "open to others", "open parent", "another's"])
def test_a_directory_that_others_could_change_is_passed_over(host, flaw):
    state = make_user_directory(host.scratch / "state")
    unsafe = make_user_directory(state / "weft")
    unsafe.chmod(0o777 if flaw == "open to others" else 0o700)
    if flaw == "link":
        unsafe.symlink_to(unsafe.rename(state / "target"))
    elif flaw == "open parent":
        state.chmod(0o777)
    elif flaw == "another's":
        if not IS_ROOT:
            pytest.skip("giving a directory away needs root")
        os.chown(unsafe, USER_ID - 1, -1)
    env = {"XDG_STATE_HOME": str(state), "TMPDIR": str(host.scratch)}
    # Root can write to another's directory, so only weft's own check keeps it out.
    user = 0 if flaw == "another's" else USER_ID
    os.chown(state, user, -1)
    assert sysfs_of(host, env=env, user=user).parent == host.scratch / f"weft-{user}"
    assert list(unsafe.iterdir()) == []


def copy_of_command(host, top):
    top.mkdir(mode=0o755)
    (top / "tools").mkdir()
    shutil.copy(host.weft, top / "tools")
    for path in (top, top / "tools"):
        path.chmod(0o755)
    return top / "tools/weft"


def test_a_copy_works_from_any_path(host):
    top = host.scratch / "my weft: $ORIGIN; 2"
    weft = copy_of_command(host, top)
    assert "build or install weft again" in host.spawn(weft, "run", "true").wait(status=1).stderr
    copy_for_everyone(host.build / "provider", top / "provider")
    (host.scratch / "link").symlink_to(weft)
    process = host.spawn(host.scratch / "link", "run", "ibv_devices").wait()
    assert "weft0" in process.stdout and process.stderr == ""


def test_doctor_passes_with_no_other_program(host):
    report = host.spawn("env", "PATH=/nowhere", host.weft, "doctor", "--set", "poller=epoll").wait().stdout
    assert re.findall(r"(?m)^ok +(\S+)", report) == ["rdma-core", "io_uring", "loading", "transfer", "memory"]


def test_doctor_passes_under_a_parent_that_ignores_its_children(host):
    assert "FAILED" not in host.spawn("env", "--ignore-signal=CHLD", host.weft, "doctor").wait().stdout


def test_doctor_names_a_provider_that_does_not_load(host):
    weft = copy_of_command(host, host.scratch / "copy")
    copy_for_everyone(host.build / "provider", host.scratch / "copy/provider")
    (host.scratch / "copy/provider/libweft.so").write_text("damaged")
    report = host.spawn(weft, "doctor").wait(status=1).stdout
    assert re.search(r"FAILED +loading .*libweft", report) and "transfer" not in report


def test_doctor_says_when_loopback_is_down(network):
    network.a.as_root("ip", "link", "set", "lo", "down")
    report = network.a.command("doctor", "--set=mpa.setup_timeout=200ms", status=1).stdout
    assert re.search(r"FAILED +transfer", report) and "ip link set lo up" in report


@pytest.mark.parametrize("poller, status, line", [
    ("auto", 0, r"ok +io_uring +not used(.|\n)*ok +transfer"),
    ("io_uring", 1, r"FAILED +io_uring .*Operation not permitted"),
])
@pytest.mark.parametrize("call", ["setup", "enter"])
def test_doctor_where_io_uring_is_forbidden(host, poller, status, line, call):
    forbid = ["strace", "-f", "-o", "/dev/null", "-e", f"inject=io_uring_{call}:error=EPERM"]
    doctor = host.spawn(*forbid, host.weft, "doctor", f"--set=poller={poller}")
    assert re.search(line, doctor.wait(status).stdout)
