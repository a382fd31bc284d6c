"""Designs that sample marginal contributions in independent replicates, and their error bars."""
