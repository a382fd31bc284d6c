"""The command line: arguments, and the reading and writing of files."""
