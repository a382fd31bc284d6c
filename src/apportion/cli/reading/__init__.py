"""Models and tables from files.

A table is read twice, in batches: once to decide each column's type, and once to convert it.
"""
