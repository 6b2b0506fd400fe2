"""Makes example inputs for a model that came with none, from what its first modules take."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor, nn

from harness.base.errors import UsageError
from harness.scanning.errors import described_with_line
from harness.scanning.hugging_face.models import config_of, example_inputs
from harness.scanning.inputs.example import ExampleCall, Parameter
from harness.scanning.inputs.interface import token_tables
from harness.scanning.inputs.masks import LENGTHS_NAME, MASK_NAME

_IMAGE_SIDES = (32, 28, 16, 8, 64, 224, 24, 48, 96, 128, 256, 384)
_SHAPES = ((6, 8), (2, 8), (1, 4))  # the first could have its tokens on either axis


def guess_example(model: nn.Module) -> ExampleCall:
    """The first call that runs."""
    first = None
    for call in _calls(model):
        try:
            call.run()
        except Exception as error:
            first = first or error
        else:
            return call
    problem = f" The likeliest raised {described_with_line(first)}." if first else ""
    raise UsageError(
        f"No inputs that {type(model).__name__} takes could be guessed.{problem} Give example inputs: "
        "`return model, (x,)` in the function, or `harness.scan(model, x)`."
    )


def with_decoder_input(example: ExampleCall) -> ExampleCall:
    """Without one, transformers shifts the labels or the source into the decoder, padding and all."""
    config, unset = config_of(example.model), example.unset()
    given = {example.name(place): each for place, each in example.tensors.items()}
    ids = given.get("labels", given.get("input_ids"))
    is_shifted = config and config.is_encoder_decoder and "decoder_inputs_embeds" not in given
    if not is_shifted or "decoder_input_ids" not in unset or ids is None or ids.ndim != 2:
        return example
    unlabelled = {example.place("labels"): None} if "labels" in given else {}
    return example.having({example.place("decoder_input_ids"): ids.clamp_min(0), **unlabelled})


def _calls(model: nn.Module) -> Iterator[ExampleCall]:
    if config_of(model) is not None:
        yield from (ExampleCall(model, (), inputs) for inputs in example_inputs(model))
    parameters = ExampleCall(model, (), {}).parameters
    required = [name for name, each in parameters.items() if each.default is Parameter.empty]
    required = required or [*parameters][:1] or ["input"]
    like = next(model.parameters(), torch.zeros(()))
    for tensor, mask_axes in product(_tensors(model), ((), (1, 1), None)):
        tensor = tensor.to(like if tensor.is_floating_point() else like.device)
        rows, length = tensor.shape[:2]
        mask = None if mask_axes is None else tensor.new_ones(rows, *mask_axes, length, dtype=torch.bool)
        args: list[Tensor | int | None] = []
        for name in required:
            if args and MASK_NAME.search(name):
                args.append(~mask if mask is not None and "pad" in name else mask)
            elif args and LENGTHS_NAME.search(name) and name.endswith("s"):
                args.append(torch.full((rows,), length))
            else:
                args.append(0 if args and parameters[name].annotation in (int, "int") else tensor.clone())
        yield ExampleCall(model, args, {})


def _tensors(model: nn.Module) -> Iterator[Tensor]:
    modules = list(model.modules())
    if tables := token_tables(model):
        words = min(each.num_embeddings for each in tables)
        yield from (torch.randint(words // 2, words, shape) for shape in _SHAPES)
    convolution = next((each for each in modules if isinstance(each, nn.Conv2d)), None)
    if convolution:
        yield from (torch.randn(2, convolution.in_channels, side, side) for side in _IMAGE_SIDES)
    widths = [getattr(each, name, None) for each in modules for name in ("embed_dim", "in_features")]
    for width, shape in product([*dict.fromkeys(each for each in widths if type(each) is int)][:3], _SHAPES):
        yield torch.randn(*shape, width)
    if not convolution:  # patches that are cut out by a reshape
        yield from (torch.randn(2, depth, side, side) for depth in (3, 1) for side in _IMAGE_SIDES)
