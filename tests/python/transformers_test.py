"""Models in transformers with attn_implementation="tilewright", against themselves with eager attention."""

import copy

import pytest

from tests.engine.families import DEEPSEEK
from tests.engine.oracle import CLEAR_MARGIN, TINY, randomise, torch, transformers
from tests.support.environment import require_module

tilewright = require_module("tilewright")

WINDOW = {"sliding_window": 7}
FAMILIES = {
    "llama": {},
    "mistral": WINDOW,
    "gemma2": WINDOW | {"attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 10, "pad_token_id": None},
    "gpt_oss": WINDOW | {"num_local_experts": 1, "num_experts_per_tok": 1},
    "deepseek_v3": DEEPSEEK | {"first_k_dense_replace": 2},
    "llama4_text": {"attention_chunk_size": 6, "no_rope_layers": [1, 0], "moe_layers": [], "intermediate_size_mlp": 64},
}
LENGTHS = [19, 4, 13]
STEPS = [3, 1, 1, 1, 1, 1]


class Variants:
    """One model as float32 and bfloat16 with eager attention, and as bfloat16 with ours."""

    def __init__(self, model, dtype=torch.bfloat16):
        self.own = copy.deepcopy(model)
        for weight in self.own.parameters():
            weight.data = weight.data.to(dtype)
        self.exact = model
        self.exact.load_state_dict(self.own.state_dict())
        self.ours = copy.deepcopy(self.own)
        self.ours.set_attn_implementation("tilewright")
        assert self.ours.config._attn_implementation == "tilewright"

    def assert_match(self, rows_of):
        """The project's definition of a match. `rows_of` runs a model, and gives the rows that count."""
        with torch.no_grad():
            exact, own, ours = (rows_of(model).float() for model in (self.exact, self.own, self.ours))
        own_errors, errors = ((rows - exact).norm(dim=1) / exact.norm(dim=1) for rows in (own, ours))
        print(f"median error {errors.median():.5f}; with eager attention {own_errors.median():.5f}")
        assert errors.median() <= 2 * own_errors.median()
        # A median would hide a fault in a few rows, such as those at the edge of a chunk.
        assert errors.max() <= 4 * own_errors.max()
        top = exact.topk(2)
        clear = top.values[:, 0] - top.values[:, 1] > CLEAR_MARGIN
        assert clear.any()
        assert ours.argmax(1)[clear].tolist() == top.indices[clear, 0].tolist()


def tiny(family, dtype=torch.bfloat16, auto=transformers.AutoModelForCausalLM, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY | FAMILIES.get(family, {}) | settings)
    model = auto.from_config(config, attn_implementation="eager", experts_implementation="eager").eval()
    randomise(model)
    return Variants(model, dtype)


@pytest.fixture(scope="module")
def llama():
    return tiny("llama")


def padded(side, lengths=LENGTHS):
    ids = torch.randint(TINY["vocab_size"], (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(1))
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return ids, (mask.flip(1) if side == "left" else mask).long()


def forced_rows(model, ids, mask, cache, steps=STEPS):
    """The logits of every real token, from a prefill and then from steps that force the prompts' own tokens."""
    rows = []
    for new in (ids, *ids[:, : sum(steps)].split(steps, 1)):
        if new is not ids:
            mask = torch.cat([mask, torch.ones_like(new)], 1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -new.shape[1] :]
        logits = model(new, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        rows.append(logits[mask[:, -new.shape[1] :].bool()])
    return torch.cat(rows)


def new_cache(model, kind):
    return (
        transformers.StaticCache(model.config, 40)
        if kind == "static"
        else transformers.DynamicCache(config=model.config)
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_itself_with_either_padding_and_either_cache(family):
    variants = tiny(family)
    for side in ("left", "right"):
        for kind in ("dynamic", "static"):
            variants.assert_match(
                lambda model, side=side, kind=kind: forced_rows(model, *padded(side), new_cache(model, kind))
            )


@pytest.mark.parametrize(("family", "argument"), [("gemma2", "softcap"), ("gpt_oss", "s_aux")])
def test_the_match_would_notice_a_dropped_feature(family, argument):
    ours = transformers.AttentionInterface()["tilewright"]
    transformers.AttentionInterface.register("without", lambda *args, **named: ours(*args, **named | {argument: None}))
    transformers.AttentionMaskInterface.register("without", transformers.AttentionMaskInterface()["tilewright"])
    variants = tiny(family)
    variants.ours.set_attn_implementation("without")
    with pytest.raises(AssertionError):
        variants.assert_match(lambda model: model(padded("left")[0]).logits.flatten(0, 1))


def test_a_gpus_kernels_match_on_the_emulator(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DEVICE", "emu:sm_80")
    earlier = len(tilewright.plans())
    batch = padded("left", [9, 4])
    variants = tiny("mistral", num_hidden_layers=1)
    variants.assert_match(lambda model: forced_rows(model, *batch, new_cache(model, "dynamic"), [1]))
    plans = {(plan.device, plan.problem.split(":")[0]) for plan in tilewright.plans()[earlier:]}
    assert plans == {("emu:sm_80", "attention"), ("emu:sm_80", "decode")}


def test_float16_matches():
    tiny("llama", torch.float16).assert_match(lambda model: forced_rows(model, *padded("left"), new_cache(model, "")))


def test_packed_sequences_do_not_see_each_other(llama):
    ids, _ = padded("left", [12])
    positions = torch.tensor([[0, 1, 2, 3, 4, 0, 0, 1, 2, 3, 4, 5]])
    packing = {"position_ids": positions, "cu_seq_lens_q": torch.tensor([0, 5, 6, 12])}
    llama.assert_match(lambda model: model(ids, use_cache=False, **packing).logits[0])
    with pytest.raises(tilewright.UnsupportedError, match="cu_seq_lens_q"):
        llama.ours(ids, use_cache=True, **packing)


def test_an_encoder_and_cross_attention_match():
    sizes = {"d_model": 64, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    heads = {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
    config = transformers.BartConfig(vocab_size=TINY["vocab_size"], **sizes, **heads, attn_implementation="eager")
    bart = transformers.BartForConditionalGeneration(config).eval()
    randomise(bart)
    ids, mask = padded("right")
    Variants(bart).assert_match(lambda model: model(ids, mask, decoder_input_ids=ids[:, :9]).logits.flatten(0, 1))


def test_a_compiled_step_over_a_static_cache_is_one_graph(llama):
    graphs = []
    config = transformers.CompileConfig(
        fullgraph=True, mode=None, backend=lambda graph, _: graphs.append(graph) or graph
    )
    config._compile_all_devices = True
    ids, mask = padded("left")
    options = {"attention_mask": mask, "max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
    expected = llama.ours.generate(ids, **options)
    assert llama.ours.generate(ids, compile_config=config, **options).tolist() == expected.tolist()
    [graph] = graphs
    assert "tilewright.decode" in graph.code


def test_the_cache_is_not_copied(llama, monkeypatch):
    from tilewright.transformers import _forward

    read = []
    monkeypatch.setattr(
        _forward, "decode", lambda q, k, v, **named: read.append((k, v)) or tilewright.decode(q, k, v, **named)
    )
    for kind in ("dynamic", "static"):
        cache = new_cache(llama.ours, kind)
        forced_rows(llama.ours, *padded("left"), cache, [1])
        assert [each.data_ptr() for each in read[-1]] == [
            cache.layers[-1].keys.data_ptr(),
            cache.layers[-1].values.data_ptr(),
        ]


def test_float32_is_refused_unless_autocast_asks_for_16_bits(llama):
    model = copy.deepcopy(llama.exact)
    model.set_attn_implementation("tilewright")
    ids, _ = padded("left")
    with pytest.raises(tilewright.UnsupportedError, match="torch.float32: load the model in bfloat16"):
        model(ids)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(ids).logits
    exact = llama.exact(ids).logits
    assert (logits - exact).norm() < 2 * (llama.own(ids).logits - exact).norm()


def test_what_it_cannot_do_raises(llama):
    ids, _ = padded("left")
    with pytest.raises(tilewright.UnsupportedError, match="training"):
        llama.ours(ids, labels=ids).loss.backward()
    with pytest.raises(tilewright.UnsupportedError, match="output_attentions"):
        llama.ours(ids, output_attentions=True)
    with pytest.raises(tilewright.UnsupportedError, match="dropout"):
        tiny("llama", attention_dropout=0.1).ours.train()(ids)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (transformers.BloomConfig(vocab_size=16, hidden_size=32, n_layer=1, n_head=2), "mask itself"),
        (transformers.T5Config(vocab_size=16, d_model=32, d_kv=16, d_ff=8, num_layers=1, num_heads=2), "position_bias"),
    ],
    ids=["bloom", "t5"],
)
def test_a_model_that_changes_its_scores_raises(config, cause):
    model = transformers.AutoModel.from_config(config, attn_implementation="tilewright", dtype=torch.bfloat16).eval()
    with pytest.raises(tilewright.UnsupportedError, match=cause):
        getattr(model, "encoder", model)(torch.tensor([[1, 2, 3]]))


def test_importing_tilewright_first_is_enough_and_loads_neither_torch_nor_transformers(run_python):
    script = """
        import sys
        import tilewright
        print("torch" in sys.modules, "transformers" in sys.modules)
        from transformers import AttentionInterface, AttentionMaskInterface
        print("tilewright" in AttentionInterface(), "tilewright" in AttentionMaskInterface())
    """
    assert run_python(script) == "False False\nTrue True\n"


@pytest.fixture(scope="module")
def real(real_model):
    load = transformers.AutoModelForCausalLM.from_pretrained
    variants = Variants(load(real_model, dtype=torch.float32, attn_implementation="eager"))
    variants.ours = load(real_model, attn_implementation="tilewright")
    return variants


def real_batch(real_model, side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model, padding_side=side)
    prompts = ["The capital of France is", "One, two, three, four, five, six, seven, eight,", "Water"]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


@pytest.mark.parametrize("side", ["left", pytest.param("right", marks=pytest.mark.long)])
def test_the_real_model_matches_itself_alone_and_in_a_padded_batch(real, real_model, side):
    ids, mask = real_batch(real_model, side)
    real.assert_match(lambda model: model(ids[1:2]).logits[0])
    real.assert_match(lambda model: forced_rows(model, ids, mask, new_cache(model, "dynamic"), [1, 1]))


@pytest.mark.parametrize("cache", ["dynamic", pytest.param("static", marks=pytest.mark.long)])
def test_the_real_model_generates_what_float32_would(real, real_model, cache):
    ids, mask = real_batch(real_model, "left")
    count = 6
    output = real.ours.generate(
        ids, attention_mask=mask, max_new_tokens=count, do_sample=False, cache_implementation=cache
    )
    mask = torch.cat([mask, torch.ones(len(ids), count, dtype=mask.dtype)], 1)
    with torch.no_grad():
        logits = real.exact(output, mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits[:, -count - 1 : -1]
    chosen = logits.gather(2, output[:, -count:, None])[..., 0]
    assert (logits.amax(2) - chosen).max() <= CLEAR_MARGIN
