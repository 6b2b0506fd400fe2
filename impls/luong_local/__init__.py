"""The reference of Luong's local attention."""
