"""Where work runs: compiled kernels, the threads of one call, and an executor's workers."""
