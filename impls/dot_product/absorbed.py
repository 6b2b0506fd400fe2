"""The kernel of MLA's absorbed form, for the numpy reference."""

from typing import Any

import numpy as np


class Absorbed:
    """With a `latent_query`, each head's queries and keys have the values' channels too."""

    arrays: dict[str, Any]
    D: int

    def with_latents(self, q: Any, k: Any, latents: Any) -> tuple[Any, Any]:
        if "latent_query" not in self.arrays:
            return q, k
        self.rotary_width, self.D = q.shape[3], q.shape[3] + latents.shape[3]
        return np.concatenate([q, self.arrays["latent_query"]], 3), np.concatenate([k, latents], 3)

    def without_latents(self, of_q: Any, of_k: Any) -> tuple[Any, Any]:
        """Of the gradients. The latents' parts are kept."""
        if "latent_query" not in self.arrays:
            return of_q, of_k
        of_q, self.of_latent_query = np.split(of_q, [self.rotary_width], 3)
        of_k, self.of_scored_latents = np.split(of_k, [self.rotary_width], 3)
        return of_q, of_k

    def add_latent_gradients(self, so_far: dict[str, Any]) -> None:
        if "latent_query" in self.arrays:
            so_far["latent_query"] = self.of_latent_query
            so_far["values"] = so_far["values"] + self.of_scored_latents
