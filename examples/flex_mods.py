"""A sliding window with two attention-sink tokens, and a soft cap followed by ALiBi."""

import torch


def recent_or_first(b, h, q_idx, kv_idx):
    return (kv_idx <= q_idx) & ((q_idx - kv_idx < 4) | (kv_idx < 2))


def capped_alibi(score, b, h, q_idx, kv_idx):
    return 5 * torch.tanh(score / 5) - torch.exp2(-1.0 - h) * (q_idx - kv_idx)
