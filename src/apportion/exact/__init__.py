"""Closed forms: the exact values of linear terms, of trees, and of CatBoost's combinations."""
