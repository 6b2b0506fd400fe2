"""The reference of linear attention."""
