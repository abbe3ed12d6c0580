"""A model whose next token depends on its last alone, so that it answers from a script."""

import json
import math
import struct

from tests.engine.folders import CONFIG, byte_tokenizer, edit_config, random_tensors, safetensors, write_model

END = "<end>"


def write_scripted(folder, template, scripts, special=()):
    """A prompt that ends with a script's first piece is answered by the rest. Each piece is a token of its own."""
    pieces = [END, *(piece for script in scripts for piece in script)]
    hidden, vocabulary = CONFIG["hidden_size"], 256 + len(pieces)
    assert len(set(pieces)) == len(pieces) <= hidden
    follows = {piece: after for script in scripts for piece, after in zip(script, [*script[1:], END], strict=True)}

    def matrix(is_set):
        values = (8.0 * is_set(row, column) for row in [None] * 256 + pieces for column in range(hidden))
        return ("BF16", [vocabulary, hidden], b"".join(struct.pack("<f", value)[2:] for value in values))

    tensors = {
        name: (dtype, shape, data if len(shape) == 1 else bytes(2 * math.prod(shape)))
        for name, (dtype, shape, data) in random_tensors().items()
    }
    tensors["model.norm.weight"] = ("BF16", [hidden], struct.pack("<f", 1)[2:] * hidden)
    tensors["model.embed_tokens.weight"] = matrix(lambda piece, i: i < len(pieces) and piece == pieces[i])
    tensors["lm_head.weight"] = matrix(lambda piece, i: i < len(pieces) and piece == follows.get(pieces[i], END))

    write_model(folder)
    edit_config(folder, vocab_size=vocabulary, eos_token_id=256, max_position_embeddings=2048)
    (folder / "model.safetensors").write_bytes(safetensors(tensors))
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": 256 + i, "content": piece, "special": piece in (END, *special), **plain}
        for i, piece in enumerate(pieces)
    ]
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer() | {"added_tokens": added}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return folder
