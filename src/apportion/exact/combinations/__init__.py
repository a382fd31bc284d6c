"""Symmetric trees whose splits read several columns at once, as CatBoost's do by default."""
