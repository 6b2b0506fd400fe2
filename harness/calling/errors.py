"""The ways in which a call goes wrong without the code raising anything itself."""


class BindingError(Exception):
    """The binding does not describe the code. `key` is the binding's key that is at fault."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"`{key}`: {message}")
        self.key, self.message = key, message


class WrongReturn(Exception):
    """The code ran, and gave back something other than the arrays that were asked for."""


class WrongShape(WrongReturn):
    """It gave back an array, but not of the right shape."""
