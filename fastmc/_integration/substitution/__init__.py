"""Fits a change of variables on each axis to the scale, the poles and the tails of an integrand.

A few probe points decide whether the default map of a `Box` is adequate. If it is not, scans along
the axes and along rays to the corners give a sampling density for each axis. No step is random.
"""
