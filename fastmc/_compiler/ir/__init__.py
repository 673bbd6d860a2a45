"""The intermediate representation: a pure graph of scalar operations, loops and buffers."""
