"""A random model whose token ids are bytes, so that a test can work out every text by itself."""

import json

from tests.engine.folders import byte_tokenizer, edit_config, write_model

NAME = "org/tiny"
CONTEXT = 256
VOCABULARY = 260  # the last two ids have no token
END, BOS = 256, 257
SPECIAL = {END: "<end>", BOS: "<s>"}
TEMPLATE = (
    "{% for m in messages %}{% if m.content == 'no' %}{{ raise_exception('the template says no') }}{% endif %}"
    "<{{ m.role }}{{ ':' + m.name if m.name }}>{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<bot>{{ mood }}{% endif %}"
)
COMPLETIONS, CHAT, GENERATE = "/v1/completions", "/v1/chat/completions", "/generate"
HELLO = [{"role": "user", "content": "Hello"}]


def write_tiny(folder):
    write_model(folder)
    edit_config(folder, eos_token_id=END, max_position_embeddings=CONTEXT)
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    tokenizer = byte_tokenizer() | {
        "added_tokens": [{"id": id, "content": name, "special": True, **plain} for id, name in SPECIAL.items()],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text],
            "pair": [text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


def ids_of(text):
    return [BOS, *text.encode()]


def text_of(ids):
    return bytes(id for id in ids if id < END).decode(errors="replace")


def name_of(id):
    if id < 128:
        return chr(id)
    return f"bytes:\\x{id:02x}" if id < END else SPECIAL.get(id, f"token_id:{id}")


def only(*ids):
    """Sampling fields that draw these tokens about equally often, and no other."""
    return {"logit_bias": dict.fromkeys(map(str, ids), 100), "temperature": 4}
