"""Scaled dot-product attention, on heads that are already split."""

from dataclasses import replace

from harness.calling.conventions import torch_convention
from harness.calling.flash_convention import flash_convention
from harness.calling.jax_convention import jax_convention
from harness.properties.checks import (
    causality,
    dot_product,
    gradients,
    heads,
    masking,
    serving,
    state,
    values,
)
from harness.properties.checks.keys_read import keys_read, real_size_keys
from harness.properties.checks.real_sizes import real_size_gradients, real_sizes
from harness.properties.checks.training import TRAINING
from harness.properties.families._dot_product import dot_product_family, mild_padding_content
from harness.properties.families._orders import DERIVATIVES, LAST, PADDING, SYMMETRY
from harness.spec.families.sdpa import FORMULA

FAMILY = dot_product_family(
    "sdpa",
    "Scaled dot-product attention: softmax(q . k / sqrt(D)) v, with masks and grouped heads.",
    FORMULA,
    [
        values.shapes,
        state.deterministic,
        serving.cache_update,
        state.inputs_unmodified.following(serving.cache_update.id),
        masking.masked_weights,
        values.formula,
        serving.stale_slots,
        serving.more_queries,
        causality.future,
        heads.grouped_heads,
        dot_product.score_shift,
        keys_read,
        replace(gradients.gradients, trials=70).following(keys_read.id),
        dot_product.tile_edges.following(keys_read.id),
        *DERIVATIVES,
        mild_padding_content,
        *PADDING,
        *(check.following("tile-edges") for check in SYMMETRY),
        *LAST,
        *TRAINING,
    ],
    large_checks=(real_sizes, real_size_keys, real_size_gradients),
    own_conventions={"jax": jax_convention},
    conventions=(flash_convention, torch_convention),
)
