"""Reference implementations, the tinyllm stand-in and the adapters that call code under test."""

from pathlib import Path

STANDIN = Path(__file__).resolve().with_name("standin")
