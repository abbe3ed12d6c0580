"""Downloads the peers from PyPI, and keeps what tilewright_peers calls of them in one archive for Linux on x86-64."""

import argparse
import io
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

# Of the wheels, whatever Python runs this. The compiled ones use the stable ABI, so a later Python takes them too.
PYTHON_VERSION = "3.12"
PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64", "manylinux_2_34_x86_64")
XZ_PRESET: Final = 6
# A fixed one, so that the same wheels give the same archive.
FILE_TIME = 1_000_000_000


@dataclass(frozen=True)
class Library:
    """A wheel that is kept whole, but for the paths that `unused` matches."""

    name: str
    version: str
    unused: str = "$^"

    def files(self, wheel: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
        for path in wheel.namelist():
            if not path.endswith(("/", ".dist-info/RECORD")) and not re.search(self.unused, path):
                yield path, wheel.read(path)

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Engine(Library):
    """Only the Triton kernels of an engine's MoE and their tuned configs are kept, as the package NAME_moe."""

    # Its group is the path within that package.
    kept: str = ""

    def files(self, wheel: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
        yield f"{self.name}_moe/__init__.py", f'__version__ = "{self.version}"\n'.encode()
        for path in wheel.namelist():
            if found := re.fullmatch(rf".*\.dist-info/licenses/(LICENSE)|{self.kept}", path):
                yield f"{self.name}_moe/{found[found.lastindex or 0]}", wheel.read(path)


# Generated kernels for other ops and architectures are nine tenths of FlashInfer.
FLASHINFER_UNUSED = (
    r"^flashinfer/(moe_ep|attention/prims_ts/variants|fused_moe/backends/cudnn_frost/artifacts)/"
    r"|^flashinfer/experimental/(?!cake_nvfp4_per_token/)[^/]+/"
    r"|^flashinfer/(?!data/).*/csrc/"
    r"|^flashinfer/data/csrc/(cake_|blackwell|alphamoe|kda|gdn|fused_moe|nv_internal|specialized_|[^/]*sm1\d\d)"
)
# These releases load with PyTorch 2.11 and CUDA 13. A later DeepGEMM needs a later PyTorch.
WHEELS = [
    Library("sgl-deep-gemm", "0.1.5"),
    Library("sgl-flash-mla", "1.0.0"),
    Library("flashinfer-python", "0.7.8.post1", FLASHINFER_UNUSED),
    Library("apache-tvm-ffi", "0.1.11"),
    Engine("vllm", "0.35.0", kept=r"vllm/model_executor/layers/fused_moe/(fused_moe\.py|configs/E=[^/]*\.json)"),
    Engine(
        "sglang",
        "1.0.1",
        kept=r"sglang/kernels/ops/moe/(fused_moe_triton_kernels\.py)|sglang/srt/layers/moe/moe_runner/triton_utils/"
        r"(fused_moe_triton_config\.py|configs/triton_\w+/E=[^/]*\.json)",
    ),
]


def download(library: Library, folder: Path) -> Path:
    """Only a wheel will do, so nothing of the package runs here."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
    command += ["--python-version", PYTHON_VERSION, *(f"--platform={name}" for name in PLATFORMS)]
    if subprocess.run([*command, "--dest", str(folder), library.requirement]).returncode != 0:
        sys.exit(f"pip could not download {library.requirement}")
    (wheel,) = folder.iterdir()
    return wheel


def write_archive(path: Path) -> None:
    with tarfile.open(path, "w:xz", preset=XZ_PRESET) as archive:
        for library in WHEELS:
            print(f"fetching {library.requirement}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(download(library, Path(folder))) as wheel:
                for name, contents in library.files(wheel):
                    member = tarfile.TarInfo(name)
                    member.size, member.mtime = len(contents), FILE_TIME
                    archive.addfile(member, io.BytesIO(contents))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="the .tar.xz to write")
    archive: Path = parser.parse_args().archive
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        # A fetch that fails leaves an earlier one's archive as it was.
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            write_archive(Path(folder) / archive.name)
            (Path(folder) / archive.name).replace(archive)
    except OSError as error:
        sys.exit(f"cannot write {archive}: {error}")


if __name__ == "__main__":
    main()
