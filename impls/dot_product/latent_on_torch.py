"""Multi-head latent attention in its absorbed form: every head reads the latents themselves."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from .on_torch import attend


def latent_attend(x: Tensor, D: int, **given: Any) -> tuple[Any, ...]:
    given = {name: value for name, value in given.items() if value is not None}
    Wo, b_o, H = given.pop("Wo", None), given.pop("b_o", None), len(given["Wq"]) // D

    def layer(name: str, source: Tensor) -> Tensor:
        return linear(source, given["W" + name], given.get("b_" + name))

    def by_head(name: str, source: Tensor) -> Tensor:
        return layer(name, source).view(*x.shape[:2], H, -1).transpose(1, 2)

    def latent(name: str, gain: str) -> Tensor:
        down = layer(name, x)
        if given["latent_norm"] == "none":
            return down
        wide = down.to(torch.promote_types(x.dtype, torch.float32))
        unit: Tensor = (wide * (wide.square().mean(2, keepdim=True) + given["norm_eps"]).rsqrt()).to(x.dtype)
        return torch.mul(unit, given[gain]) if gain in given else unit

    def absorbed(name: str) -> Tensor:
        """[H, width, C + 1]. The bias is the weight of a channel that holds 1."""
        bias = given.get("b_" + name, x.new_zeros(len(given["W" + name])))
        return torch.cat([given["W" + name], bias[:, None]], 1).view(H, len(bias) // H, -1)

    for_queries = latent("dq", "q_latent_gain") if "Wdq" in given else x
    keys = values = pad(latent("dkv", "latent_gain"), (0, 1), value=1.0)[:, None]
    query, turned = by_head("q", for_queries) @ absorbed("k"), len(given.get("Wkr", ()))
    if turned:
        query = torch.cat([by_head("qr", for_queries), query], 3)
        keys = torch.cat([layer("kr", x)[:, None], keys], 3)
    table = given.get("rope_scaling", {}) if given["rope"] != "none" else {}
    mscale = 1 + 0.1 * table.get("mscale_all_dim", 0) * math.log(max(table.get("factor", 1), 1))
    given.setdefault("scale", mscale**2 / math.sqrt(D + turned))
    read, weights, output, lse, cache = attend(D, query=query, keys=keys, values=values, **given)
    context = read @ absorbed("v").mT
    output = output if Wo is None else linear(context.transpose(1, 2).flatten(2), Wo, b_o)
    return context, weights, output, lse, cache
