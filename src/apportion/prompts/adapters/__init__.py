"""Other libraries' models of text, as their users hold them. Each file adapts one library."""
