"""The shared library and its headers, as a program outside the project meets them."""

import ctypes
import re

import pytest

from tests.support.environment import BUILD_FOLDER, SOURCE_FOLDER, require_tool
from tests.support.program import Program

LIBRARY = BUILD_FOLDER / "lib/libtilewright.so"
HEADER = (SOURCE_FOLDER / "include/tilewright/tilewright.h").read_text()
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", f"-I{SOURCE_FOLDER / 'include'}"]


def tool(name):
    return Program(require_tool(name))


def test_the_library_exports_what_the_header_declares_and_nothing_else():
    exported = tool("nm")("--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).stdout.split()
    assert sorted(exported) == sorted(re.findall(r"^TW_API [^(]*\b(tw_\w+)\(", HEADER, re.MULTILINE))
    assert "tw_prepare" in exported


def test_the_library_has_a_versioned_soname_and_needs_no_sdk_or_engine_library():
    dynamic = tool("readelf")("--dynamic", LIBRARY).stdout
    assert "[libtilewright.so.0]" in dynamic
    assert not re.search(r"NEEDED.*(cuda|nvrtc|hip|curl|pcre|utf8proc)", dynamic)


def test_the_header_is_c99_and_no_struct_has_padding():
    # A field added later would otherwise lie where older callers left junk.
    tool("cc")("-std=c99", "-Wpadded", *STRICT, "-fsyntax-only", "-xc", "-", stdin=HEADER)


class Parameter(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("kind", ctypes.c_int32),
        ("position", ctypes.c_int32),
        ("name", ctypes.c_char_p),
    )


def test_each_typed_struct_has_its_ops_arguments_at_their_positions():
    describe = ctypes.CDLL(str(LIBRARY)).tw_op_parameter
    describe.argtypes, describe.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.POINTER(Parameter)
    functions = re.findall(r"tw_(\w+)\(const tw_plan\* plan, const (tw_\w+_args)\*", HEADER)
    assert len(functions) >= 15
    for op, struct in functions:
        body = re.search(rf"struct {struct} {{(.*?)}}", HEADER, re.DOTALL)[1]
        fields = re.findall(r"^  (?:const tw_tensor\*|double) (\w+);", body, re.MULTILINE)
        parameters = [each.contents for index in range(100) if (each := describe(op.encode(), index))]
        assert {each.position: each.name.decode() for each in parameters if each.position} == dict(enumerate(fields, 1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("emu:gfx942", marks=pytest.mark.long)])
def test_the_example_prints_its_product(built_program, device):
    rows = [
        [float(word) for word in line.split()] for line in built_program("gemm_example")(device).stdout.splitlines()
    ]
    assert rows == [[256 * i * j / 4 for j in (1, 2, 4, 8)] for i in (1, 2)]


def test_the_example_reports_the_librarys_error(built_program):
    assert "nonsense" in built_program("gemm_example")("emu:nonsense", status=1).stderr


@pytest.mark.parametrize("device", ["cpu", pytest.param("emu:sm_89", marks=pytest.mark.long)])
@pytest.mark.parametrize("stored", ["int4 rows", "int4 awq", "int4 gptq", "int4 gptq_v2", "mxfp4 rows", "nvfp4 rows"])
def test_a_c_program_repacks_and_multiplies(built_program, device, stored):
    errors = [float(word) for word in built_program("packed_layer")(device, *stored.split()).stdout.split()]
    assert len(errors) == 3
    assert all(error < 8e-3 for error in errors), errors
