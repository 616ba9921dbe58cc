"""The fuzz targets, how each is started, and the corpus that is kept for it."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

from harness.ports import free_port

ROOT = Path(__file__).resolve().parents[2]
MOST_CORPUS_BYTES = 40_000


@dataclass(frozen=True)
class Target:
    name: str
    subject: tuple[str, ...]  # Patterns for the sources whose coverage counts.
    max_size: int = 1024
    seeds: str = ""  # A pattern for more inputs.
    protocol: str = ""  # For a target that needs the device.

    def launcher(self, weft: Path) -> list[str]:
        """A port of its own keeps its packets away from any other program."""
        if not self.protocol:
            return []
        settings = ["log=off", "mpa.redial=0ms", "port_mapper.query=never", f"roce.udp_port={free_port()}"]
        return [str(weft), "run", f"--protocol={self.protocol}", *(f"--set={each}" for each in settings)]

    @property
    def corpus_file(self) -> Path:
        """One input on each line, in Base64."""
        return ROOT / "tests/fuzz/corpus" / f"{self.name}.txt"

    def unpack_corpus(self, directory: Path) -> list[Path]:
        lines = self.corpus_file.read_text().split() if self.corpus_file.exists() else []
        inputs = [base64.b64decode(line) for line in lines]
        inputs += [path.read_bytes() for path in sorted(ROOT.glob(self.seeds))] if self.seeds else []
        files = [directory / f"{self.name}-{number}" for number in range(1, len(inputs) + 1)]
        for file, data in zip(files, inputs):
            file.write_bytes(data)
        return files

    def save_corpus(self, inputs: Iterable[bytes]) -> None:
        """The shortest come first, and as many are kept as fit."""
        ordered = sorted(filter(None, inputs), key=lambda data: (len(data), data))
        text = "".join(base64.b64encode(data).decode() + "\n" for data in ordered)[:MOST_CORPUS_BYTES]
        self.corpus_file.write_text(text[:text.rfind("\n") + 1])


TARGETS = [
    Target("mpa_setup", ("mpa/setup_frame.cpp", "mpa/negotiation.cpp")),
    Target("port_mapper", ("mpa/port_mapper.cpp",)),
    Target("fpdu_stream", ("mpa/*framer.cpp", "ddp_rdmap/*.cpp")),
    Target("record_ring", ("transport/memory/record_ring.hpp",)),
    Target("tcpip", ("transport/tcpip/*.cpp",)),
    Target("roce", ("roce/[!ac]*.cpp",)),
    Target("roce_cm", ("roce/cm_*.cpp",)),
    Target("decoder", ("tools/cli/decode/*.cpp",), max_size=4096, seeds="tests/*/*/*.pcap*"),
    Target("verbs", ("provider/verbs/*.cpp", "core/queues/*queue*.cpp", "core/memory/memory_table.cpp"),
           protocol="roce"),
    Target("connections_iwarp", ("provider/cm/*.cpp", "provider/iwarp/*.cpp"), 256, protocol="iwarp"),
    Target("connections_roce", ("provider/cm/*.cpp", "provider/roce/*.cpp"), 256, protocol="roce"),
]
