"""What is computed: cases, axes, error bounds, and each family's float64 formula as a list of blocks."""
