"""Games over tables: a model, its rows, an absence rule, a background and a scale."""
