"""Real clients, unchanged, against the real model."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.program import Program

KEY = "a key for the test"
QUESTION = "What is the capital of France?"
# Written for this test. The answers are the first choices.
QUIZ = [
    ("The capital of France is", ["Paris", "Berlin", "a banana"]),
    ("One, two, three,", ["four", "nine", "Tuesday"]),
    ("The opposite of hot is", ["cold", "hotter", "green"]),
    ("At the café she ordered a crème", ["brûlée", "bicycle 🚲", "parliament"]),
    ("Water is made of hydrogen and", ["oxygen", "iron filings", "sand"]),
    ("The seventh planet from the Sun is called", ["Uranus", "Earth", "Mars"]),
]
TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0, "metric": "acc"},
    "recall": {"output_type": "loglikelihood", "doc_to_target": " {{choices[0]}}", "metric": "acc"},
    "write": {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[0]}}",
        "generation_kwargs": {"until": [".", ",", "\n"], "max_gen_toks": 3, "do_sample": False},
        "metric": "exact_match",
    },
}


@pytest.fixture(scope="module")
def real_server(clients, serve, real_model):
    with serve(real_model, "--device", "cpu", "--max-model-len", 256, "--api-key", KEY) as server:
        yield server


@pytest.fixture
def client(openai, real_server):
    # The client then holds every answer to its own types.
    options = {"max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{real_server.url}/v1", api_key=KEY, **options) as client:
        yield client


def test_the_openai_client_chats(client, tilewright, real_model):
    [expected] = tilewright.json("generate", "--model", real_model, "--device", "cpu", "--chat", "--prompt", QUESTION)
    [model] = client.models.list()
    assert client.models.retrieve(model.id) == model
    asked = {"model": model.id, "messages": [{"role": "user", "content": QUESTION}], "temperature": 0}

    answer = client.chat.completions.create(**asked, logprobs=True, top_logprobs=2)
    [choice] = answer.choices
    assert "Paris" in choice.message.content
    assert (choice.message.content, choice.finish_reason) == (expected["text"], "stop")
    assert answer.usage.prompt_tokens == len(expected["prompt_ids"])
    assert b"".join(bytes(token.bytes) for token in choice.logprobs.content[:-1]).decode() == expected["text"]

    *chunks, last = client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected["text"]
    assert last.usage.completion_tokens == len(chunks) == len(expected["output_ids"])

    asked["messages"] += [choice.message, {"role": "user", "content": "And of Italy?"}]
    with client.chat.completions.stream(**asked, max_completion_tokens=12) as stream:
        assert "Rome" in stream.get_final_completion().choices[0].message.content


def test_the_openai_client_completes(client, real_model):
    asked = {"model": str(real_model), "prompt": "1, 2, 3, 4,", "temperature": 0, "stop": ", 8"}
    [choice] = client.completions.create(**asked, logprobs=1).choices
    assert (choice.text, choice.finish_reason) == (" 5, 6, 7", "stop")
    assert "".join(choice.logprobs.tokens) == " 5, 6, 7, 8"
    # Its types allow no null where OpenAI's own server sends one, in a stream's finish_reason.
    client._strict_response_validation = False
    assert "".join(chunk.choices[0].text for chunk in client.completions.create(**asked, stream=True)) == choice.text


def test_the_openai_client_raises_its_own_errors(client, openai, real_model):
    asked = {"model": str(real_model), "messages": [{"role": "user", "content": QUESTION}]}
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(**asked, response_format={"type": "json_object"}, stream=True)
    assert refusal.value.param == "response_format"
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(**asked | {"model": "another"})
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="another").chat.completions.create(**asked)


def write_tasks(folder):
    quiz = folder / "quiz.jsonl"
    quiz.write_text("\n".join(json.dumps({"text": text, "choices": choices}) for text, choices in QUIZ))
    shared = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(quiz)}}, "test_split": "test"}
    for name, task in TASKS.items():
        config = shared | task | {"task": name, "doc_to_text": "text"}
        config["metric_list"] = [{"metric": config.pop("metric"), "aggregation": "mean", "higher_is_better": True}]
        (folder / f"{name}.yaml").write_text(json.dumps(config))


def run_harness(clients, folder, model, arguments):
    """The scores, and each task's responses."""
    out = folder / model
    variables = {"PYTHONPATH": clients, "HF_HOME": folder / "hf", "HF_HUB_OFFLINE": 1, "HF_DATASETS_OFFLINE": 1}
    Program(Path(sys.executable))(
        *("-m", "lm_eval", "--model", model, "--model_args", arguments, "--device", "cpu", "--batch_size", 6),
        *("--tasks", ",".join(str(folder / f"{name}.yaml") for name in TASKS), "--log_samples", "--output_path", out),
        env=variables | {"OPENAI_API_KEY": KEY, "no_proxy": "*"},
        cwd=folder,
    )

    def responses(task):
        lines = next(out.rglob(f"samples_{task}_*")).read_text().splitlines()
        return [response for line in lines for response in json.loads(line)["filtered_resps"]]

    return json.loads(next(out.rglob("results_*")).read_text())["results"], {task: responses(task) for task in TASKS}


@pytest.mark.long
def test_lm_evaluation_harness_scores_as_with_transformers(clients, real_server, real_model, tmp_path):
    write_tasks(tmp_path)
    url = f"{real_server.url}/v1/completions"
    served_arguments = f"model={real_model},base_url={url},tokenizer_backend=huggingface,max_retries=1"
    scores, served = run_harness(clients, tmp_path, "local-completions", served_arguments)
    expected_scores, expected = run_harness(clients, tmp_path, "hf", f"pretrained={real_model},dtype=float32")
    assert scores == expected_scores
    assert scores["choose"]["acc,none"] > 0.5
    assert served["write"] == expected["write"]
    pairs = list(zip(served["choose"] + served["recall"], expected["choose"] + expected["recall"], strict=True))
    assert {greedy for (_, greedy), _ in pairs} == {"True", "False"}
    for (likelihood, greedy), (expected_likelihood, expected_greedy) in pairs:
        # The server computes in bfloat16.
        assert float(likelihood) == pytest.approx(float(expected_likelihood), abs=0.1, rel=0.02)
        assert greedy == expected_greedy
