"""Pictures of results: matplotlib figures, HTML for notebooks and pages, and the lab.

Nothing is imported here, so that a notebook's HTML does not wait for matplotlib.
"""
