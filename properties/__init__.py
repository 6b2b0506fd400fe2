"""What is expected of an implementation: the checks, their inputs, and the families that gather them."""
