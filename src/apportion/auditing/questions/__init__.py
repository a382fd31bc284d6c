"""The audit's seven questions, one to a module."""
