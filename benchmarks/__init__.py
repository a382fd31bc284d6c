"""`python -m benchmarks` times every feature beside its best peer.

cases/    what is timed: a line or two for each feature
jobs/     a case's input at one size, and our work on it in Python and on the command line
peers/    the same work in other libraries
timing/   clocks, worker processes and the table
studies/  scripts of their own for error, coverage, model calls, memory and a GPU
"""
