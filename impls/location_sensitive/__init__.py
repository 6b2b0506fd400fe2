"""The reference of location-sensitive attention."""
