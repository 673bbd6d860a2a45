"""The front end: runs a user function on symbolic values and records its operations as a graph.

`trace` is the entry point. Tracers record arithmetic, `branches` and `loops` record control flow,
`proxies` isolate the function from external state, and `guards` record what it reads.
"""
