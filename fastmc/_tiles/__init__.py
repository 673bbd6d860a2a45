"""Composes tile functions, and runs them over arrays.

A tile holds a batch of points, with one row for each coordinate. A *source* is a tile function
whose input is a stream buffer and whose output is points. It may write an *extra row* after the
coordinates, which holds a log density or a log weight for each point.
"""
