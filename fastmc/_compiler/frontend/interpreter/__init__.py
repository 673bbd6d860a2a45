"""A bytecode interpreter, for the loops and operations that operator overloading cannot trace."""
