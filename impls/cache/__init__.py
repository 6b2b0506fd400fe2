"""The reference of the cache object."""
