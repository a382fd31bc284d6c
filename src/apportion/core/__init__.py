"""Game + estimand + estimator -> Explanation, and the archive that keeps them."""
