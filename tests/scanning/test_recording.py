"""Attention is found however it is spelled, and its tensors come in one layout."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from harness.scanning.recording import record

B, H, T, D = 2, 3, 5, 4
HIDDEN = torch.ones(T, T, dtype=torch.bool).triu(1)
BIAS = torch.zeros(T, T).masked_fill(HIDDEN, -torch.inf)


def in_place(q, k, v):
    scores = q @ k.mT
    scores *= 0.5
    scores.masked_fill_(HIDDEN, -1e9)
    return scores.softmax(-1) @ v


def folded(q, k, v):
    q, k, v = (x.reshape(B * H, T, D) for x in (q, k, v))
    scores = BIAS.baddbmm(batch1=q, batch2=k.mT, alpha=0.5)
    return torch.bmm(F.softmax(scores.view(B, H, T, T), -1).view(B * H, T, T), v).view(B, H, T, D)


def by_einsum(q, k, v):
    q, k, v = (x.permute(2, 0, 1, 3) for x in (q, k, v))
    scores = torch.einsum("j...d,i...d->ij...", k, q) / 2 + BIAS[..., None, None]
    return torch.einsum("ijbh,jbhd->bhid", scores.softmax(1), v)


def by_hand(q, k, v):
    scores = q @ k.mT / 2 + BIAS
    e = (scores - scores.max(-1, keepdim=True).values).exp()
    return e / e.sum(-1, keepdim=True) @ v


def divided_later(q, k, v):
    e = (q @ k.mT / 2 + BIAS).exp()
    return (e @ v) / e.sum(-1, keepdim=True)


def by_broadcasting(q, k, v):
    weights = ((q[..., None, :] * k[:, :, None]).sum(-1) / 2 + BIAS).softmax(-1)
    return (weights[..., None] * v[:, :, None]).sum(-2)


SPELLINGS = {
    "in place": in_place,
    "folded": folded,
    "einsum": by_einsum,
    "by hand": by_hand,
    "divided later": divided_later,
    "broadcast": by_broadcasting,
    "transposed": lambda q, k, v: (v.mT @ ((k @ q.mT).mT / 2 + BIAS).softmax(-1).mT).mT,
    "sdpa": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "flex": lambda q, k, v: flex_attention(
        q, k, v, block_mask=create_block_mask(lambda b, h, i, j: i >= j, None, None, T, T, "cpu")
    ),
}


class Attend(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.core = core

    def forward(self, q, k, v):
        return self.core(q, k, v)


class Layer(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.qkv, self.attend, self.out = nn.Linear(8, 3 * H * D), Attend(core), nn.Linear(H * D, 8)

    def heads(self, x):
        return self.qkv(x).view(B, T, 3, H, D).permute(2, 0, 3, 1, 4)

    def forward(self, x):
        return self.out(self.attend(*self.heads(x)).transpose(1, 2).flatten(2))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_tensors(spelling):
    model, x = nn.Sequential(Layer(SPELLINGS[spelling])), torch.randn(B, T, 8)
    (found,) = record(model, x).computations
    assert found.layer == "0"
    assert [call.name for call in found.stack] == ["", "0", "0.attend"]
    q, k, v = model[0].heads(x).detach().double()
    for name, expected in {"q": q, "k": k, "v": v, "scores": q @ k.mT}.items():
        torch.testing.assert_close(found.tensor(name), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(found.weigh(q @ q.mT), (q @ q.mT / 2 + BIAS).softmax(-1))


def test_torchs_transformer_is_found_despite_its_fast_path_and_is_left_as_it_was():
    model = nn.Transformer(8, 2, 1, 1, 8, batch_first=True).eval()
    source, target = torch.randn(B, 7, 8), torch.randn(B, T, 8)
    recording = record(model, source, target)
    decoder = ["decoder.layers.0.self_attn", "decoder.layers.0.multihead_attn"]
    assert recording.layers == ["encoder.layers.0.self_attn", *decoder]
    assert recording.computations[-1].tensor("weights").shape == (B, 2, T, 7)
    torch.testing.assert_close(recording.output, model(source, target))
    with pytest.raises(RuntimeError):
        record(model, source, target[..., :3])
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(8, 4) for _ in range(3))

    def forward(self, x):
        return torch.sigmoid(self.q(x) @ self.k(x).mT) @ self.v(x)


class Heads(nn.ModuleList):
    def forward(self, x):
        return torch.cat([head(x) for head in self], -1)


class Additive(Head):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 1)

    def forward(self, x):
        return self.score(torch.tanh(self.q(x)[:, :, None] + self.k(x)[:, None]))[..., 0].softmax(-1) @ x


class Experts(Head):
    def forward(self, x):
        outputs = self.k(x)[..., None] * x[..., None, :]
        return torch.einsum("bte,bted->btd", self.q(x).softmax(-1), outputs)


def test_layers_are_named_as_a_person_would_and_a_router_is_none():
    shared = Layer(in_place)
    model = nn.Sequential(Heads([Head(), Head()]), Experts(), Additive(), shared, shared)
    recording = record(model, torch.randn(B, T, 8))
    assert [(each.layer, each.layer_call.number, each.form) for each in recording.computations] == [
        *[("0", 0, "eager")] * 2,
        ("2", 0, "additive"),
        ("3", 0, "eager"),
        ("3", 1, "eager"),
    ]


def test_a_layer_that_lacks_its_softmax_is_found_beside_one_that_has_it():
    bare, x = Layer(lambda q, k, v: q @ k.mT @ v), torch.randn(B, T, 8)
    assert record(nn.Sequential(bare), x).layers == []
    assert record(nn.Sequential(bare, Layer(in_place)), x).layers == ["0", "1"]
