"""One file for each kind of attention: its axes, and the blocks that it is made of."""
