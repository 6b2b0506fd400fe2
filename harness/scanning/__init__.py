"""`harness scan`: checks every attention layer of a whole model, with no binding."""

from importlib.util import find_spec

from harness.base.errors import UsageError


def require_torch() -> None:
    """Call this before importing the modules here, nearly all of which import torch."""
    if not find_spec("torch"):
        raise UsageError("A scan needs torch. Run `pip install 'attention-harness[torch]'`.")
