"""The ways in which a call goes wrong, besides an exception in the code that was called."""


class BindingError(Exception):
    """The binding does not describe the code. `key` is the binding's key that is at fault."""

    def __init__(self, key: str, message: str, expected: str = "", advice: str = "") -> None:
        """`expected` shows how the code was to be called. `advice` is for whoever can edit the binding."""
        super().__init__(f"`{key}`: {message}" + f" Expected: {expected}." * bool(expected))
        self.key, self.message, self.advice = key, message, advice


class ConstructorRaised(Exception):
    """The code's own constructor raised `__cause__`. `call` shows what it was given."""

    def __init__(self, call: str, advice: str) -> None:
        super().__init__(call)
        self.call, self.advice = call, advice  # on what in the binding may have led to it


class WrongReturn(Exception):
    """The code ran, and gave back something other than the arrays that were asked for."""


class WrongShape(WrongReturn):
    """It gave back an array, but not of the right shape."""
