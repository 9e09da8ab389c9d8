import functools

from loadtest.stack.virtual_time import clock, run

__all__ = ["clock", "in_virtual_time"]


def in_virtual_time(test):
    @functools.wraps(test)
    def run_test(**fixtures):
        run(test(**fixtures))

    return run_test
