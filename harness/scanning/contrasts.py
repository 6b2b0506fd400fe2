"""The pairs of inputs that both the laws and the learning of conventions use."""

from dataclasses import replace

import torch

from harness.scanning.inputs.batch import Batch, Side, Whole
from harness.scanning.inputs.interface import ModelInterface
from harness.scanning.law import Contrast


def with_padding(batch: Batch, stream: int, side: Side) -> Batch:
    """Each row gets another amount, or one row's mask could pass for all. The first of several gets none."""
    tokens, rows = batch.streams[stream], len(batch.rows)
    most = min(max(tokens.length // 3, 1), tokens.length - 1)
    amounts = torch.linspace(0, most, rows).ceil() if rows > 1 else torch.tensor([most])
    real = torch.arange(tokens.length) >= amounts[:, None]
    return batch.having(stream, tokens.padded(real if side == "left" else real.flip(1)), whole=Whole.NONE)


def future_changed(interface: ModelInterface, batch: Batch, stream: int, start: int) -> Contrast:
    tokens = batch.streams[stream]
    later = (torch.arange(tokens.length) >= start).expand_as(tokens.real)
    other = batch.comparing_only(stream, tokens.changed(later, interface.unlike(batch).streams[stream]))
    what = f"token {start} is" if start == tokens.length - 1 else f"the tokens from {start} on are"
    allowed = torch.ones(tokens.length, tokens.length, dtype=torch.bool).tril()
    return Contrast(batch, other, f"when {what} changed", stream=stream, allowed=allowed)


def padding_changed(interface: ModelInterface, batch: Batch, stream: int, side: Side) -> Contrast:
    """A model that knows its padding by a token gets another embedding for that token."""
    padded = with_padding(batch, stream, side)
    tokens = padded.streams[stream]
    changed = tokens.changed(~tokens.real, interface.unlike(batch).streams[stream])
    other = padded.having(stream, changed, scrambled=stream in interface.by_pad_id)
    what = f"when only the padding on the {side} is changed"
    return Contrast(padded, other, what, stream=stream, allowed=tokens.real[:, None])


def mask_left_out(batch: Batch, stream: int, side: Side) -> Contrast:
    """The same tokens, with and without some of them marked as padding."""
    return Contrast(replace(batch, masked=True), with_padding(batch, stream, side), "when a mask is given")
