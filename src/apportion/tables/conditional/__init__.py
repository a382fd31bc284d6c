"""Games in which absent columns are drawn: given the present ones, or under an intervention."""
