"""Repeat a call with the same values arranged in other ways. It serves `check_call` and `run --vary`.

A `call` holds a function and its arguments, whose arrays `objects` finds. `ways` lists the variations, and
a `trial` makes the call in one of them, on copies in guarded `memory`. A `judge` holds that trial against a
plain one, with `compare` and `allowances`. `study` chooses the ways for a call, with `poison` and `batches`.
"""
