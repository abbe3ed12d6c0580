"""`run` reaches the ops that have no function of their own."""

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from tests.python.references import assert_near, integers, normal  # noqa: E402


@pytest.mark.parametrize("shape", [(5, 40), (5, 3, 40), (2, 40)])
def test_rmsnorm_takes_its_rank_and_residual_from_the_tensors(shape):
    x, residual, weight = normal(*shape), normal(*shape), normal(40)
    total = (x + residual).double()
    out = tw.run("rmsnorm", x=x, weight=weight, residual=residual, epsilon=0.5)
    assert torch.equal(residual.double(), total)
    assert_near(out, total / (total.square().mean(-1, keepdim=True) + 0.5).sqrt() * weight)


def test_keys_are_options_and_outputs_come_in_the_ops_order():
    logits = torch.randn(4, 6)
    weights = torch.empty(4, 2)
    ids, returned = tw.run("route", logits=logits, expert_weights=weights, router="sigmoid", renormalize=False, scale=2)
    assert returned is weights
    assert torch.equal(ids.long(), logits.topk(2).indices)
    assert_near(weights, 2 * logits.topk(2).values.sigmoid())


def test_an_operand_is_an_input_or_an_output_as_the_others_decide():
    logits, tokens = torch.randn(3, 50), integers([4, 0, 49])
    assert_near(tw.run("sample", logits=logits, tokens=tokens), logits.log_softmax(1)[range(3), tokens.long()])
    none = integers([0] * 3)
    greedy = {"temperatures": torch.zeros(3), "top_k": none, "top_p": torch.ones(3), "positions": none}
    drawn, _ = tw.run("sample", logits=logits, seeds=none.long(), **greedy)
    assert torch.equal(drawn.long(), logits.argmax(1))


def test_tables_of_any_length_share_a_plan_with_warmup():
    (plan,) = tw.warmup(lambda: tw.run("embedding", ids=integers([0]), table=normal(1, 24)), tokens=8)
    assert plan.problem == "embedding:tokens=8,hidden=24"
    table = normal(30, 24)
    assert torch.equal(tw.run("embedding", ids=integers([29, 3, 3]), table=table), table[[29, 3, 3]])
    assert tw.plans()[-1] == plan


def test_an_fp8_table_gives_its_own_key():
    table, scale = normal(30, 24, dtype=torch.float8_e4m3fn), torch.tensor([0.5])
    out = tw.run("embedding", ids=integers([29, 3]), table=table, table_scale=scale)
    assert torch.equal(out, table.bfloat16()[[29, 3]] / 2)


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("conv", {}, "run: op is 'conv'; expected one of activation, append_slots"),
        ("activation", {"up": None}, "activation: up is needed"),
        ("activation", {"gate": None, "up": None}, "no tensor was given"),
        ("activation", {"down": 1}, "down is not among its arguments, gate, up, out"),
        ("activation", {"act": "relu"}, "act is 'relu'; expected silu or"),
        ("activation", {"tokens": 9}, "tokens comes from the tensors"),
        ("activation", {"up": normal(2, 9)}, r"up has the shape \[2, 9\], but its inter must be 8, since gate"),
    ],
)
def test_a_wrong_argument_is_named(op, changes, message):
    with pytest.raises(tw.ArgumentError, match=message):
        tw.run(op, **{"gate": normal(2, 8), "up": normal(2, 8)} | changes)


def test_a_tracer_cannot_miss_the_call():
    x = normal(2, 8)

    def double(x):
        return 2 * tw.run("scale_add", x=x, y=x)

    assert torch.equal(torch.compile(double, backend="aot_eager")(x), 4 * x)
    with TorchDispatchMode(), pytest.raises(tw.UnsupportedError, match="cannot be traced"):
        double(x)


def test_qk_norm_in_shards_is_the_norm_of_whole_rows():
    q, k, q_weight, k_weight = normal(3, 2, 24), normal(3, 2, 8), normal(2, 24), normal(2, 8)
    expected = torch.nn.functional.rms_norm(q.double(), [2, 24], q_weight.double(), eps=1e-6)
    mean_squares = torch.stack([tw.run("qk_norm", q=q[:, i], k=k[:, i], stage="measure") for i in range(2)])
    for i in range(2):
        weights = {"q_weight": q_weight[i], "k_weight": k_weight[i]}
        tw.run("qk_norm", q=q[:, i], k=k[:, i], mean_squares=mean_squares, stage="scale", **weights)
    assert_near(q, expected)


def test_activation_gates_heads_that_are_interleaved_with_others():
    gate, up = normal(3, 2, 48)[..., 24:], normal(3, 2, 24)
    assert_near(tw.run("activation", gate=gate, up=up, act="sigmoid"), gate.double().sigmoid() * up.double())


def test_rope_takes_q_alone():
    q, weight = normal(3, 2, 24), normal(24)
    expected = torch.nn.functional.rms_norm(q.double(), [24], 1 + weight.double(), eps=1e-6)
    tw.run("rope", q=q, q_norm=weight, zero_centered=1)
    assert_near(q, expected)
