"""Luong attention in torch. A parameter that is None counts as zeros."""

import torch
from torch import Tensor
from torch.nn.functional import linear


def attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor | None,
    mask: Tensor,
    score: str,
    scale: float,
    widths: tuple[int, int],
    **parameters: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, the context and the attentional state. `widths` are the concat layer's and the state's."""
    hidden_width, state_width = widths

    def layer(x: Tensor, width: int, weight: str, bias: str = "") -> Tensor:
        matrix = parameters[weight]
        matrix = x.new_zeros(width, x.shape[-1]) if matrix is None else matrix
        return linear(x, matrix, parameters.get(bias))

    if score == "dot":
        scores = query @ keys.mT
    elif score == "general":
        scores = query @ layer(keys, query.shape[-1], "W_a", "b_a").mT
    else:
        summed = layer(query, hidden_width, "W")[:, :, None] + layer(keys, hidden_width, "U", "b")[:, None]
        scores = layer(summed.tanh(), 1, "v").reshape(summed.shape[:-1])

    empty = ~mask.any(-1, keepdim=True)
    weights = (scores * scale).masked_fill(~mask, -torch.inf).masked_fill(empty, 0).softmax(-1) * mask
    context = weights @ (keys if values is None else values)
    state = layer(context, state_width, "W_context", "b_state") + layer(query, state_width, "W_query")
    return weights, context, state.tanh()
