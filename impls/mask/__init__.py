"""The reference of the mask builders."""
