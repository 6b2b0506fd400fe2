"""Cases, observations, error bounds and the float64 oracles. Imports numpy only."""
