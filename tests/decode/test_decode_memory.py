"""Memory stays flat on a capture of 1 GiB, whatever is asked of it."""

import random
import struct

import pytest

from decode.craft import CLIENT, ETHERNET, Recording, Talk, ethernet, ip, pcap, roce, write

GIB = 1 << 30


def write_tunnelled_capture(path, size):
    """Connection after connection, each with a thousand Writes, from a mirror port."""
    talk = Talk(crc=False).connect()
    for number in range(1000):
        talk.send(CLIENT, write(bytes(1000), offset=1000 * number))
    frames = [ethernet(ip("198.51.100.1", "198.51.100.2", 47, b"\0\0\x88\xbe" + ethernet(each.packet())))
              for each in talk.segments]
    records = pcap(frames)[24:]
    with path.open("wb") as file:
        file.write(pcap([], ETHERNET))
        while file.tell() < size:
            client = struct.pack(">I", 10 << 24 | file.tell() >> 12)
            file.write(records.replace(bytes([192, 0, 2, 1]), client))
    return [path]


def write_two_traces(path, size):
    """Sends that each take another time, of which every hundredth is lost."""
    chance = random.Random(1)
    ends = [Recording(), Recording(lambda time: time + 10**12)]
    paths = [path.with_suffix(f".{end}") for end in range(2)]
    frames, now, psn = [0, 0], 0, 0
    with paths[0].open("wb") as client, paths[1].open("wb") as server:
        while client.tell() + server.tell() < size:
            now, psn, packet = now + 10**6, psn + 1, roce(CLIENT, 4, psn, bytes(1000))
            post = frames[0] + ends[0].event(now, "post-send qp=17 op=send")
            ends[0].sent(now + chance.randrange(10**5), packet, post)
            ends[0].event(now + chance.randrange(10**5, 10**6), f"completion status=success post={post}")
            if psn % 100 != 0:
                ends[1].received(now + 2 * 10**5, packet)
            for end, file in enumerate((client, server)):
                file.write(ends[end].file()[24 if file.tell() else 0:])
                frames[end] += len(ends[end].records)
                ends[end].records.clear()
    return paths


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("make, most_mib", [(write_tunnelled_capture, 64), (write_two_traces, 128)])
def test_a_gibibyte_takes_no_more_memory_than_half(host, make, most_mib):
    peaks = {}
    for size in (GIB // 2, GIB):
        paths = make(host.scratch / "large", size)
        for output in ("", "--summary", "--html -"):
            command = f"exec time -f %M {host.weft} decode {output} {' '.join(map(str, paths))} >/dev/null"
            peaks.setdefault(output, []).append(int(host.spawn("sh", "-c", command).wait(timeout=300).stderr))
    print(f"Peaks in KiB: {peaks}")
    assert all(whole < half + 4096 and whole < most_mib * 1024 for half, whole in peaks.values()), peaks
