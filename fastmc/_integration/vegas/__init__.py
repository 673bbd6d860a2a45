"""Adaptive transforms of the unit cube: the VEGAS+ map and strata, and a multichannel mixture."""
