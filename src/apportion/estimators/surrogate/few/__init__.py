"""The surrogate with fewer calls than two per player, where it must hope that few players matter.

`literals` and `model` say what a game may be, `chains` draws the models that fit the payoffs,
`values` reads them, `design` asks where they disagree, and `search` puts these steps in order.
"""
