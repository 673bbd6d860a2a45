"""The planners of `Generator`'s methods in compiled code. See `call_plans`."""
