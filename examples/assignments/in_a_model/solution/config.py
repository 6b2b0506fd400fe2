"""Supplied by the course."""

from dataclasses import dataclass


@dataclass
class EncoderConfig:
    hidden_size: int = 256
    num_heads: int = 4
    num_layers: int = 2
    vocab_size: int = 1000
    attention_dropout: float = 0.1
