"""How a case reaches the code: the forms of its masks, and the chunks of a decoded sequence."""
