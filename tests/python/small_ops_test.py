"""The functions of the small ops, against PyTorch."""

import pytest

from tests.support.environment import require_module

torch = require_module("torch")
tw = require_module("tilewright")

from tests.python.references import BF16, E4M3FN, FP16, FP32, assert_near, integers, normal  # noqa: E402

pytestmark = pytest.mark.usefixtures("each_device")
FLOATS = [BF16, FP16, FP32]


def test_every_op_has_a_function():
    assert set(tw.ops()) <= set(tw.__all__)


def test_activation():
    gate, up = normal(5, 80).chunk(2, -1)
    assert_near(tw.activation(gate, up), torch.nn.functional.silu(gate.double()) * up)
    expected = gate.double().sigmoid() * up
    assert tw.activation(gate, up, act="sigmoid", out=gate) is gate
    assert_near(gate, expected)


def test_scale_add():
    x, y, scales, ids = normal(5, 3, 40), normal(5, 3, 40), torch.randn(5, 1), torch.tensor([4, 0, 0, 2, 1])
    exact = x.double()
    assert_near(tw.scale_add(x, y), exact + y)
    assert_near(tw.scale_add(x, scales=-0.5), exact * -0.5)
    assert_near(tw.scale_add(x, y[0, 0].expand_as(x), scales=scales), exact * scales[..., None] + y[0, 0])
    assert_near(tw.scale_add(x, y, scales=scales, sigmoid=True), exact * scales.sigmoid()[..., None] + y)
    assert_near(tw.scale_add(x, y, scales=scales, scale_ids=ids), exact * scales[ids, None] + y)
    with pytest.raises(ValueError, match="sigmoid needs scales"):
        tw.scale_add(x, sigmoid=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("vocab", [7, 2608])
def test_softcap(dtype, vocab):
    logits = normal(3, vocab, dtype=dtype) * 30
    before = logits.clone()
    tw.softcap(logits, None)
    assert torch.equal(logits, before)
    tw.softcap(logits, 20)
    torch.testing.assert_close(logits, (20 * torch.tanh(before.double() / 20)).to(dtype), rtol=None, atol=None)


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_embedding(dtype):
    table, ids = normal(11, 48, dtype=dtype), torch.tensor([[10, 0, 3], [3, 7, 1]])
    assert torch.equal(tw.embedding(ids, table), table[ids])
    codes = table.to(E4M3FN)
    assert torch.equal(tw.embedding(ids, codes, table_scale=0.5, dtype=dtype), codes.to(dtype)[ids] / 2)


def test_append_slots_follows_the_table_until_it_ends():
    slots, positions = torch.empty(2, 2, 3, dtype=torch.int32)
    lengths = tw.append_slots(torch.tensor([3, 6]), torch.tensor([[5, 2], [0, 7]]), 4, slots, positions=positions)
    assert slots.tolist() == [[23, 8, 9], [30, 31, -2]]
    assert (positions.tolist(), lengths.tolist()) == ([[3, 4, 5], [6, 7, 8]], [6, 9])


def test_qk_norm_whole_and_in_shards():
    q, k, q_weight, k_weight = normal(5, 96), normal(5, 32), normal(96), normal(32)
    expected = [torch.rms_norm(x.double(), w.shape, w.double(), 0.5) for x, w in ((q, q_weight), (k, k_weight))]
    shards = list(zip(*(each.clone().chunk(2, -1) for each in (q, k, q_weight, k_weight)), strict=True))
    tw.qk_norm(q, k, q_weight, k_weight, epsilon=0.5)
    gathered = torch.stack([tw.qk_mean_squares(*shard[:2]) for shard in shards])
    for shard in shards:
        tw.qk_norm(*shard, mean_squares=gathered, epsilon=0.5)
    for place, whole in enumerate((q, k)):
        assert_near(whole, expected[place])
        assert_near(torch.cat([shard[place] for shard in shards], -1), expected[place])


@pytest.mark.parametrize("dtype", FLOATS)
def test_route(dtype):
    logits = torch.stack([torch.randperm(24) for _ in range(5)]).to(dtype) / 8
    ids, weights = tw.route(logits, 3, renormalize=False)
    best = logits.double().softmax(-1).topk(3)
    assert torch.equal(ids.long(), best.indices)
    assert_near(weights, best.values, 1e-5)

    bias, scores = normal(24), logits.double().sigmoid()
    ids, weights = tw.route(logits, 3, router="sigmoid", bias=bias, groups=4, top_groups=2, group_key="top2", scale=2.5)
    keys = (scores + bias).view(5, 4, 6)
    dropped = keys.topk(2).values.sum(-1).topk(2, largest=False).indices
    keys[torch.arange(5)[:, None], dropped] = -torch.inf
    assert torch.equal(ids.long(), keys.flatten(1).topk(3).indices)
    chosen = scores.gather(1, ids.long())
    assert_near(weights, 2.5 * chosen / chosen.sum(-1, keepdim=True), 1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_sample_and_score(dtype):
    logits = torch.stack([torch.randperm(200) for _ in range(4)]).to(dtype) / 16
    exact = logits.double().log_softmax(-1)
    tokens, logprobs, top_tokens, top_logprobs = tw.sample(logits, seeds=0, positions=0, temperatures=0, top=3)
    assert torch.equal(tokens.long(), exact.argmax(-1))
    assert torch.equal(top_tokens.long(), exact.topk(3).indices)
    assert_near(logprobs, exact.amax(-1), 1e-5)
    assert_near(top_logprobs, exact.topk(3).values, 1e-5)
    given = torch.tensor([5, 0, 199, 42])
    assert_near(tw.score_tokens(logits, given), exact[range(4), given], 1e-5)


def test_draws_follow_the_filtered_distribution():
    logits, rows = torch.tensor([1.0, 0.0, 0.5, -1.0]), 600
    settings = {"temperatures": 0.5, "top_k": 3, "top_p": 1, "min_p": 0.01, "positions": 7}
    tokens, _ = tw.sample(logits.expand(rows, 4), seeds=torch.arange(rows), spread=False, **settings)
    expected = torch.tensor([2.0, 0.0, 1.0, -torch.inf]).softmax(0)
    torch.testing.assert_close(tokens.bincount(minlength=4) / rows, expected, atol=0.07, rtol=0)
    assert 3 not in tokens


def test_a_mask_limits_the_draw_and_leaves_its_logprob_alone():
    logits = torch.arange(40.0).expand(2, 40)
    masks = integers([[0b1010, 0], [1, 0b100]])
    tokens, logprobs = tw.sample(logits, seeds=0, positions=0, temperatures=0, masks=masks)
    assert tokens.tolist() == [3, 34]
    assert_near(logprobs, logits[0].double().log_softmax(0)[[3, 34]], 1e-5)


def test_penalties_count_the_drawn_token():
    logits, counts = torch.tensor([[2.0, 1.5, 0.0]]), integers([[0, 0, 0]])
    history = {"penalties": torch.tensor([[1.0, 1.0, 0.0]]), "slots": torch.tensor([0]), "biases": torch.zeros(1, 3)}
    drawn = [tw.sample(logits, seeds=0, positions=0, temperatures=0, counts=counts, **history)[0] for _ in range(3)]
    assert torch.cat(drawn).tolist() == [0, 1, 0]
    assert counts.tolist() == [[2, 1, 0]]
