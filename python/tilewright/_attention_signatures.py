"""The signatures of attention and the functions around it."""

from tilewright._errors import ArgumentTypeError
from tilewright._signature import FLOATS, FP8, HALF, Bounds, Keys, Operand, Option, Signature, Views

_CACHE_DTYPES = {"dtype": HALF, "kv_dtype": (*HALF, *FP8)}
_LONGEST_SEQUENCE = 1 << 30
_SCALES = (Operand("k_scale?", "fp32", "one"), Operand("v_scale?", "fp32", "one"))


def _check_cache(signature: Signature, keys: Keys, views: Views, name: str) -> None:
    keys["one"] = 1
    scaled = keys["kv_dtype"] in FP8
    if not scaled and keys["kv_dtype"] != keys["dtype"]:
        first = signature.operands[0].name
        fault = f"{name} is {keys['kv_dtype']}; expected FP8, or {keys['dtype']} as {first} is"
        signature.refuse(fault, ArgumentTypeError)
    signature.require(views, ["k_scale"], scaled, "with an FP8 cache")
    signature.require(views, ["v_scale"], scaled and "v" in views, "with v and an FP8 cache")


class Attention(Signature):
    name = function = op = "attention"
    operands: tuple[Operand, ...] = (
        Operand("q", "dtype", "tokens heads head_dim", aligned=True),
        Operand("k", "kv_dtype", "pages page kv_heads head_dim", aligned=True),
        Operand("v?", "kv_dtype", "pages page kv_heads v_dim", aligned=True),
        Operand("q_starts", "int32", "sequences+1"),
        Operand("kv_lens?", "int32", "sequences"),
        Operand("block_table?", "index_dtype", "sequences entries"),
        Operand("kv_starts?", "int32", "sequences+1"),
        Operand("slots?", "index_dtype", "entries"),
        Operand("sinks?", "fp32", "heads"),
        Operand("alibi?", "fp32", "heads"),
        *_SCALES,
        Operand("lse?", "fp32", "tokens heads", "written"),
        Operand("out", "out_dtype", "tokens heads v_dim", "returned"),
    )
    options: tuple[Option, ...] = (
        Option("causal", "bool"),
        Option("prefix", "bool"),
        Option("window", "int"),
        Option("chunk", "int"),
        Option("softcap", "float"),
        Option("v_dim", "int?"),
        Option("deterministic", "bool"),
        Option("out_dtype", "str?"),
    )
    dtypes = {**_CACHE_DTYPES, "out_dtype": FLOATS, "index_dtype": ("int32", "int64")}
    varying = ("tokens", "sequences", "pages", "entries")
    helpers = ("one",)
    bounded: tuple[str, ...] = ("tokens", "sequences", "kv_len")
    takes_softmax_scale = True
    leaves_rows_alone = True

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        by_slots = "slots" in views or "kv_starts" in views
        self.require(views, ["kv_starts", "slots"], by_slots, "for an index of slots")
        self.require(views, ["kv_lens", "block_table"], not by_slots, "without kv_starts and slots")
        _check_cache(self, keys, views, "k")
        if "v_dim" not in keys:
            self.refuse("v_dim is needed when v is None", ArgumentTypeError)
        if by_slots:
            keys["sequences"] = max(views["kv_starts"].shape[0] - 1, 0)
        if keys["kv_heads"] and keys["heads"] % keys["kv_heads"]:
            self.refuse(f"q has {keys['heads']} heads, which is not a multiple of the {keys['kv_heads']} that k has")
        keys.setdefault("out_dtype", keys["dtype"])
        keys["index"] = "slots" if by_slots else "table"
        keys["v_in_k"] = "v" not in views
        for name in ("sinks", "alibi", "lse"):
            keys[name] = name in views

    def sizes(self, keys: Keys) -> Bounds:
        # The lengths are on the device, so this goes by what the index has room for. It only steers the configs.
        kv_len = min(keys["entries"] * _keys_of_entry(keys), _LONGEST_SEQUENCE)
        return Bounds(keys["tokens"], keys["sequences"], kv_len)

    def limits(self, keys: Keys, bounds: Bounds) -> Keys:
        entries = bounds.kv_len // _keys_of_entry(keys) if bounds.kv_len < _LONGEST_SEQUENCE else _LONGEST_SEQUENCE
        return {"tokens": bounds.tokens, "sequences": bounds.sequences, "entries": entries}

    def size_keys(self, keys: Keys, bounds: Bounds) -> Keys:
        # As few sequences as possible have all the tokens, so that each bucket is tuned for a prefill of its size.
        kv_len = max(bounds.kv_len, -(-bounds.tokens // bounds.sequences))
        whole, rest = divmod(bounds.tokens, kv_len)
        q_lens = ([kv_len] * whole + [rest] + [0] * bounds.sequences)[: bounds.sequences]
        return {"q_lens": "/".join(map(str, q_lens)), "kv_lens": f"{bounds.sequences}x{kv_len}"}


def _keys_of_entry(keys: Keys) -> int:
    page: int = keys["page"]
    return 1 if keys["index"] == "slots" else page


class Decode(Attention):
    name = function = op = "decode"
    operands = tuple(operand for operand in Attention.operands if operand.name != "q_starts")
    options = (*Attention.options, Option("q_len", "int"))
    bounded = ("sequences", "kv_len")
    leaves_rows_alone = False

    def check(self, views: Views, options: Keys, keys: Keys) -> None:
        super().check(views, options, keys)
        if keys["tokens"] != keys["sequences"] * keys["q_len"]:
            index = "kv_lens" if "kv_lens" in views else "kv_starts"
            self.refuse(
                f"q has {keys['tokens']} tokens, but {index} has {keys['sequences']} sequences "
                f"and q_len is {keys['q_len']}"
            )

    def limits(self, keys: Keys, bounds: Bounds) -> Keys:
        return {**super().limits(keys, bounds), "tokens": bounds.sequences * keys["q_len"]}

    def size_keys(self, keys: Keys, bounds: Bounds) -> Keys:
        return {"kv_lens": f"{bounds.sequences}x{max(bounds.kv_len, keys['q_len'])}"}


class Merge(Signature):
    name = function = op = "merge"
    operands = (
        Operand("a", "dtype", "tokens heads v_dim", aligned=True),
        Operand("a_lse", "fp32", "tokens heads"),
        Operand("b", "dtype", "tokens heads v_dim", aligned=True),
        Operand("b_lse", "fp32", "tokens heads"),
        Operand("out", "out_dtype", "tokens heads v_dim", "returned"),
        Operand("lse", "fp32", "tokens heads", "returned"),
    )
    options = (Option("out_dtype", "str?"),)
    dtypes = {"dtype": FLOATS, "out_dtype": FLOATS}

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        keys.setdefault("out_dtype", keys["dtype"])


_CACHES = (
    Operand("slots", "int32", "tokens"),
    Operand("k_cache", "kv_dtype", "pages page kv_heads head_dim", "written", aligned=True),
    Operand("v_cache?", "kv_dtype", "pages page kv_heads v_dim", "written", aligned=True),
    *_SCALES,
)


class WriteKv(Signature):
    name = function = "write_kv"
    op = "rope"
    operands: tuple[Operand, ...] = (
        Operand("k", "dtype", "tokens kv_heads head_dim", aligned=True),
        Operand("v?", "dtype", "tokens kv_heads v_dim", aligned=True),
        *_CACHES,
    )
    dtypes = _CACHE_DTYPES
    varying = ("tokens", "pages", "positions")
    helpers = ("one",)

    def complete(self, keys: Keys, views: Views, fp8: str) -> None:
        self.require(views, ["v_cache"], "v" in views, "with v")
        _check_cache(self, keys, views, "k_cache")
        for key in ("heads", "v_dim", "rotary_dim"):
            keys.setdefault(key, 0)

    def alignment_unit(self, operand: Operand, views: Views) -> int:
        return 2 if views[operand.name].dtype in FP8 else 1


class Rope(WriteKv):
    name = function = "rope"
    operands = (
        Operand("k", "dtype", "tokens kv_heads head_dim", "written", aligned=True),
        Operand("q?", "dtype", "tokens heads head_dim", "written", aligned=True),
        Operand("v?", "dtype", "tokens kv_heads v_dim", aligned=True),
        Operand("positions", "int32", "tokens"),
        Operand("cos_sin", "fp32", "positions rotary_dim", aligned=True),
        *_CACHES,
    )
    options = (Option("pairs", "str", ("halves", "adjacent")),)

    def check(self, views: Views, options: Keys, keys: Keys) -> None:
        super().check(views, options, keys)
        if keys["rotary_dim"] % 2 or keys["rotary_dim"] > keys["head_dim"]:
            self.refuse(f"cos_sin has {keys['rotary_dim']} columns; expected an even count up to {keys['head_dim']}")
