"""`simulate`: runs a function of one random path many times, with one path in each lane."""
