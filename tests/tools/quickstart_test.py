import pytest

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WITHOUT_HUB = """if [[ " $* " == *" --model "* ]]; then echo "the hub doesn't answer" >&2; exit 1; fi"""


def with_program(machine, body=""):
    machine.mock(machine.checkout / "build/bin/tilewright", body)


def test_builds_then_tunes_for_the_model_then_chats(machine):
    with_program(machine, "if [[ $1 == generate ]]; then echo an answer; fi")
    assert machine.run("tools/quickstart").stdout == "an answer\n"
    build, *_, tune, generate = machine.calls(("cmake --build", "tilewright"))
    assert build.startswith("cmake")
    assert tune == f"tilewright tune --model {DEFAULT_MODEL} --cache-tokens 512 --budget 30"
    assert generate.startswith(f"tilewright generate --model {DEFAULT_MODEL} --chat --prompt ")


def test_passes_the_model_prompt_and_device_on_as_typed(machine):
    with_program(machine, 'if [[ $1 == generate ]]; then pwd; printf "%s\\n" "$@"; fi')
    prompt = "what is $(date) * `id`?"
    result = machine.run("tools/quickstart", "--model", "my models/a", "--prompt", prompt, "--device", "cpu")
    assert {str(machine.home), "my models/a", prompt, "cpu"} <= set(result.stdout.splitlines())


def test_with_no_hub_it_tunes_and_benchmarks_kernels_and_says_how_to_name_a_model(machine):
    with_program(machine, WITHOUT_HUB)
    result = machine.run("tools/quickstart")
    assert "the hub doesn't answer" in result.stderr
    assert "tools/quickstart --model FOLDER" in result.stderr
    assert len(machine.calls("tilewright tune gemm:")) == len(machine.calls("tilewright bench gemm:")) == 1
    assert machine.calls("tilewright generate") == []


def test_a_named_model_that_is_missing_is_a_failure(machine):
    with_program(machine, WITHOUT_HUB)
    machine.run("tools/quickstart", "--model", "nothing", status=1)
    assert machine.calls("tilewright bench") == []


def test_a_model_with_no_chat_template_continues_the_prompt(machine):
    with_program(machine, 'if [[ $* == *--chat* ]]; then echo "base has no chat template" >&2; exit 2; fi')
    machine.run("tools/quickstart", "--model", "base")
    assert machine.calls("tilewright generate")[-1].startswith("tilewright generate --model base --prompt ")


def test_any_other_failure_to_generate_is_passed_on(machine):
    with_program(machine, 'if [[ $* == *--chat* ]]; then echo "the checkpoint is cut off" >&2; exit 2; fi')
    assert machine.run("tools/quickstart", status=2).stderr.count("cut off") == 1


@pytest.mark.parametrize("option", ["--model", "--prompt", "--device"])
def test_an_option_needs_its_value(machine, option):
    assert f"{option} needs a value" in machine.run("tools/quickstart", option, status=2).stderr
