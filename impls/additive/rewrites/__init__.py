"""Right versions of the references, written differently. A fair test passes on these too."""
