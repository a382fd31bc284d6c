"""The routes that play a game inside a parsed model, and the check that it was parsed right."""
