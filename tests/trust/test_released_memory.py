"""A key reaches only the memory that was registered, whatever the program does with it afterwards."""

import re
import subprocess

import pytest

LOST = "were freed, unmapped, protected or truncated while registered under key"
both_checks = pytest.mark.parametrize("check", ["auto", "proc_maps"])


def preloading(library):
    return ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', library]


def with_address_sanitizer():
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return ["env", "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0", *preloading(runtime)]


ALLOCATORS = {
    "glibc": list,
    "asan": with_address_sanitizer,
    "tcmalloc": lambda: preloading("libtcmalloc_minimal.so.4"),
    "valgrind": lambda: ["valgrind", "-q", "--error-exitcode=9", "--read-inline-info=no"],
}


@pytest.mark.parametrize("name", ["every_way", "hole_in_a_tebibyte", "lower_the_break", "ended_thread"])
def test_lost_pages_fail_their_requests(either, scenario, name):
    assert LOST in scenario(either, name).stderr


def test_each_kind_of_access_fails_and_names_its_region(either, scenario):
    process = scenario(either, "every_access")
    region, window, fast = process.stdout.split()[:3]
    for name in (f"{region} (20480 bytes", f"{region}, to which window {window} is bound", f"{fast} ("):
        assert f"{LOST} {name}" in process.stderr


def test_calls_that_fail_or_take_no_page_leave_a_region_whole(host, scenario):
    assert scenario(host, "harmless_calls").stderr.count(LOST) == 1  # The Write to a read-only page.


def test_pages_may_go_in_mid_transfer(either, scenario):
    scenario(either, "in_mid_transfer")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_freed_mapping_is_out_of_reach(host, scenario, allocator):
    assert LOST in scenario(host, "large_blocks", under=ALLOCATORS[allocator]()).stderr


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_freeing_before_deregistering_is_silent(host, scenario, allocator):
    assert scenario(host, "free_then_deregister", under=ALLOCATORS[allocator]()).stderr == ""


def test_a_freed_block_does_not_trip_address_sanitizer(host, scenario):
    assert LOST in scenario(host, "small_block_under_sanitizer", under=with_address_sanitizer()).stderr


@pytest.mark.parametrize("name", ["reallocate", "trimmed_heaps"])
def test_a_heap_keeps_registered_pages_or_fails_their_requests(either, scenario, name):
    scenario(either, name)


def test_a_cache_may_go_on_using_freed_blocks(host, scenario):
    assert scenario(host, "cache_of_small_blocks").stderr == ""


@pytest.mark.parametrize("name", ["every_way", "lower_the_break", "large_blocks", "trimmed_heaps"])
def test_the_hooks_of_ucx_and_the_shim_both_see_a_release(host, scenario, name):
    process = scenario(host, name, "ucx")
    assert LOST in process.stderr and "UCX" not in process.stdout


def test_an_unloaded_library_is_out_of_reach(host, scenario):
    assert LOST in scenario(host, "unloaded_library", host.build / "tests/trust/libbuffer.so").stderr


@both_checks
def test_pages_beyond_a_file_are_refused(host, scenario, check):
    scenario(host, "past_file_end", settings={"mapping_check": check})


@both_checks
def test_memory_is_registered_after_chroot(network, scenario, check):
    scenario(network.a, "after_chroot", settings={"mapping_check": check}, user=0)


def test_a_register_request_does_not_read_the_text_of_the_mappings(host, scenario):
    scenario(host, "register_many_fast", settings={"mapping_check": "proc_maps"},
             under=["strace", "-o", "calls", "-e", "trace=%file,pread64"])
    _, loop = (host.scratch / "calls").read_text().split("the loop begins")
    assert not re.search("maps|pread", loop)
