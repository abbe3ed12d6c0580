"""--from, which takes problems from SGLang's and vLLM's config files."""

import json

import pytest

GEMM = "N=512,K=256,device_name=Some_Card,dtype=fp8_w8a8,block_shape=[128, 128].json"
MOE_SIZES = ("--moe-hidden", 256, "--moe-top-k", 2)
MOE = "moe:tokens=4,experts=8,top_k=2,hidden=256,inter=128"


def contents(*batch_sizes):
    return json.dumps({str(size): {"BLOCK_SIZE_M": 16, "num_warps": 4} for size in batch_sizes}, indent=2)


def listed(tilewright, folder, *flags, **options):
    return tilewright("tune", "--from", folder, "--device", "cpu", "--list", *flags, **options)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        (GEMM, "gemm:m=4,n=512,k=256"),
        ("N=512,K=256,device_name=,dtype=fp8_w8a8,block_shape=[64,64].json", "gemm:m=4,n=512,k=256,block=64"),
        ("E=8,N=128,device_name=Maker(R)_Card,_Large.json", MOE + ",dtype=bf16"),
        ("E=8,N=128,device_name=Card,dtype=float16.JSON", MOE + ",dtype=fp16"),
        ("E=8,N=128,device_name=Card,dtype=fp8_w8a8,block_shape=[128,128].json", MOE),
        ("E=8,N=128,device_name=Card,dtype=fp8_w8a8,block_shape=[128, 128]_down.json", MOE),
    ],
)
def test_a_name_gives_the_shape_and_the_type(tilewright, tmp_path, name, problem):
    (tmp_path / name).write_text(contents(4))
    for source in (tmp_path, tmp_path / name):
        assert listed(tilewright, source, *MOE_SIZES).stdout.splitlines() == [problem]


def test_the_batch_sizes_of_every_file_below_give_each_bucket_once(tilewright, tmp_path):
    for version, sizes in {"triton_3_1_0": (1, 24, 32), "triton_3_4_0": (32, 4096), ".hidden": (2,)}.items():
        (tmp_path / version).mkdir()
        (tmp_path / version / GEMM).write_text('{"triton_version": "3.4.0",' + contents(*sizes)[1:])
    assert sorted(listed(tilewright, tmp_path).stdout.split()) == [f"gemm:m={m},n=512,k=256" for m in (1, 32, 4096)]


def test_each_file_that_cannot_be_used_is_named_with_the_cause(tilewright, tmp_path):
    names = {
        "README": "it is not a .json file",
        "config.json": "its name is neither",
        "E=8,N=128,K=64,device_name=Card.json": "its name is neither",
        "E=8,N=128,device_name=Card.json": "give them with --moe-hidden and --moe-top-k",
        "E=8,N=128,device_name=,dtype=int4_w4a16.json": "its dtype is 'int4_w4a16'",
        "E=8,N=128,device_name=Card,dtype=fp8_w8a8.json": "a scale for each tensor",
        "E=8,N=128,device_name=Card,dtype=fp8_w8a8,per_channel_quant=True.json": "a scale for each channel",
        "E=8,N=128,device_name=Card,block_shape=[128,128].json": "no quantised dtype",
        "E=8,N=128,shared=1,device_name=Card.json": "the unknown field 'shared'",
        GEMM.replace("[128, 128]", "[1,32]"): "expected a square",
        GEMM.replace("128, 128", "16,16"): "block is '16'",
        GEMM.replace("N=512", "N=many"): "'many' in its name is not a size",
        GEMM.replace("N=512", "N=1,N=2"): "gives 'n' twice",
    }
    texts = {
        contents(1)[:-3]: "line 5: syntax error",
        "{}": "line 1: the JSON is an object; it lists no batch size",
        "[1]": "line 1: the JSON is a list; expected an object",
        contents(1, "l6"): "line 6: l6 is an object; its key is not a batch size",
        contents(1, 2).replace('"2"', '"1"'): "line 6: '1' is given twice, first on line 2",
        contents(2**40): "the limit is",
    }
    files = {name: (contents(4), cause) for name, cause in names.items()}
    files |= {GEMM.replace("Some", str(number)): case for number, case in enumerate(texts.items())}
    for name, (text, _) in files.items():
        (tmp_path / name).write_text(text)
    assert "has no usable config file" in listed(tilewright, tmp_path, status=2).stderr

    (tmp_path / GEMM).write_text(contents(4))
    result = listed(tilewright, tmp_path)
    assert result.stdout.split() == ["gemm:m=4,n=512,k=256"]
    for name, (_, cause) in files.items():
        [note] = [line for line in result.stderr.splitlines() if line.startswith(f"skipped {tmp_path / name}")]
        assert cause in note
    assert f"from 1 of {len(files) + 1} files" in result.stderr


def test_a_missing_folder_and_a_stray_flag_are_bad_usage(tilewright, tmp_path):
    assert f"cannot read {tmp_path / 'none'}" in listed(tilewright, tmp_path / "none", status=2).stderr
    assert "are for --from" in tilewright("tune", MOE, "--list", *MOE_SIZES, status=2).stderr


def test_tuning_from_a_peers_file_makes_its_shape_exact(tilewright, tmp_path):
    (tmp_path / GEMM).write_text(contents(2), encoding="utf-8-sig", newline="\r\n")
    tilewright("tune", "--from", tmp_path, "--device", "cpu", "--budget", 1)
    assert tilewright.json("explain", "gemm:m=2,n=512,k=256", "--device", "cpu")[0]["source"] == "exact"
