"""Lets conda-forge's libhwy load beside a libgcc_s older than GCC 12's. Usage: relax_highway.py LIBRARY

Its only need of libgcc_s is the conversion with which it prints an FP16 vector. Tilewright never asks it to, so that
becomes a weak symbol. Otherwise the wheel would need glibc 2.35's generation of systems.
"""

import sys
from pathlib import Path

import lief  # type: ignore[import-not-found]


def relax(path: Path) -> None:
    library = lief.ELF.parse(path)
    conversion = library.get_dynamic_symbol("__extendhfdf2")
    if conversion.binding == lief.ELF.Symbol.BINDING.WEAK:
        return
    conversion.binding = lief.ELF.Symbol.BINDING.WEAK
    library.remove_version_requirement("libgcc_s.so.1")
    # The file is a hard link into conda's cache, which must not change.
    relaxed = path.with_name("relaxed")
    library.write(str(relaxed))
    relaxed.replace(path)


if __name__ == "__main__":
    relax(Path(sys.argv[1]).resolve())
