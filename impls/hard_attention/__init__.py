"""The reference of hard attention."""
