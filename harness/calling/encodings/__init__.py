"""How a case's real lengths and masks are put to the code. They are not mathematics, and change no result."""
