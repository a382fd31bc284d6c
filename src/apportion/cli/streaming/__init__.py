"""Explaining a file of any length in blocks, which are kept on disk until the output is whole."""
