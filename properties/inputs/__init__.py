"""The inputs that checks are tried on: recipes, value regimes and Hypothesis strategies."""
