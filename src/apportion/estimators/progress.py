from apportion.parallel.progress import progress as progress
