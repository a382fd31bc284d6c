"""Many prompts: their games run together, and their results are summed up by player."""
