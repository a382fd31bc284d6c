"""Exact values of tree ensembles. A leaf is a product game, with a factor per player above it."""
