"""Models and tables from files. A table is cut into cells, then typed as the model expects."""
