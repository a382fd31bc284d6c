"""One SQLite file that holds a question, every evaluation and the latest result.

Arrays are stored as `.npz` and all else as JSON, so opening a file runs no code. Each batch is one
transaction, and the file has no side files at rest. The format is described in docs/archives.md.

Nothing here knows tables or prompts: a result checks its own subject, and a parsed model its own
entries.
"""

from apportion.core.archive.runs import read, recording, save

__all__ = ["read", "recording", "save"]
