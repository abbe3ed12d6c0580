"""Kimi's tiktoken.model, against tiktoken."""

import base64
import json
import random

import pytest

from tests.text.test_tokenizer import KIMI, TEXTS

NAMES = {0: "[BOS]", 1: "[EOS]", 2: "<|im_end|>", 22: "<think>", 255: "[PAD]"}


@pytest.fixture
def tiktoken(require_client_module):
    return require_client_module("tiktoken")


@pytest.fixture(scope="module")
def tokens():
    """Random scraps of the texts. So tokens have several spellings or none, and may cross the pattern's cuts."""
    generator = random.Random(0)
    whole = "".join(TEXTS).encode()
    starts = generator.choices(range(len(whole)), k=20_000)
    scraps = [whole[start : start + generator.randint(2, 6)] for start in starts]
    return list(dict.fromkeys([bytes([byte]) for byte in range(256)] + scraps))


@pytest.fixture
def write(tmp_path, tokens):
    def folder_of(edit=lambda text: text, **settings):
        lines = "".join(f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
        (tmp_path / "tiktoken.model").write_bytes(edit(lines).encode())
        listed = {
            len(tokens) + offset: {"content": name, "special": name != "<think>", "normalized": False}
            for offset, name in NAMES.items()
        }
        config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": listed, "pad_token": "[PAD]"}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | settings))
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "kimi_k25"}))
        return tmp_path

    return folder_of


@pytest.mark.parametrize("edit", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"], ids=["LF", "CRLF"])
def test_gives_the_ids_and_texts_of_tiktoken(ask, write, tiktoken, tokens, edit):
    first = len(tokens)
    special = {NAMES.get(i, f"<|reserved_token_{first + i}|>"): first + i for i in range(256)}
    ranks = {token: rank for rank, token in enumerate(tokens)}
    oracle = tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special)
    texts = [*TEXTS, f"[BOS]a<think>汉字、〆。々abc<|reserved_token_{first + 9}|><|im_end|>", "Ab" + "ß" * 20_000]
    folder = write(edit)

    lists = [answer["ids"] for answer in ask(*({"folder": folder, "encode": text, "special": True} for text in texts))]
    assert lists == [oracle.encode(text, allowed_special="all") for text in texts]
    answers = ask(*({"folder": folder, "decode": ids, "special": True} for ids in lists))
    assert [answer["text"] for answer in answers] == texts
    end, shown = ask({"folder": folder, "end": True}, {"folder": folder, "decode": [first, first + 22, first + 2]})
    assert (end["end"], shown["text"]) == (special["[EOS]"], "<think>")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: "version https://git-lfs.github.com/spec/v1\n", "line 1 is 'version"),
        (lambda text: text.replace("AQ== 1\n", "A!== 1\n"), "line 2 is 'A!== 1'; expected a token in base64"),
        (lambda text: text.replace("AQ== 1\n", ""), "line 2 is 'Ag== 2'; expected a token in base64 and the rank 1"),
        (lambda text: text.replace("AQ== 1\n", "AA== 1\n"), "the ranks 0 and 1 have the same token"),
        (lambda text: text.replace("AQ== 1\n", "//////// 1\n"), "no token for the byte 0x01"),
        (lambda text: text.replace("AQ== 1\n", "A" * 2000 + " 1\n"), "line 2 is past the limit of 1024 bytes"),
        (lambda text: "".join(text.splitlines(keepends=True)[:999]), "it has only 999 tokens"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(ask, write, edit, cause):
    [answer] = ask({"folder": write(edit), "encode": "a"})
    assert "tiktoken.model: " in answer["error"]
    assert cause in answer["error"]


def test_another_class_is_refused_since_its_pattern_is_unknown(ask, write):
    [answer] = ask({"folder": write(tokenizer_class="GPT2Tokenizer"), "encode": "a"})
    assert "only with Kimi's tokenizer_class" in answer["error"]
