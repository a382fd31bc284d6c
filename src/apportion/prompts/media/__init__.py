"""Images and sound in a prompt: reading them, dividing them into players, and hiding those."""
