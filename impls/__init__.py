"""Reference implementations, the tinyllm stand-in and the adapters that call code under test."""
