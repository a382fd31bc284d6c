"""Citations: a prompt game with sources as players, and an answer's sentences as outputs."""
