"""A milter that does nothing, to show what libmilter and pymilter cost by themselves."""

import os
import sys

import milter

from filterd.frontends.milter.libmilter import register


def carry_on(*_):
    return milter.CONTINUE


def say_nothing(*_):
    return milter.NOREPLY


def add_headers(context):
    for name in ("X-One", "X-Two", "X-Three"):
        context.addheader(name, " 1", 0)
    return milter.CONTINUE


if __name__ == "__main__":
    os.umask(0)
    milter.setconn(sys.argv[1])
    for step in ("envfrom", "abort", "close"):
        getattr(milter, f"set_{step}_callback")(carry_on)
    for step in ("connect", "helo", "envrcpt", "header", "body"):
        getattr(milter, f"set_{step}_callback")(say_nothing)
    milter.set_eom_callback(add_headers)
    register("empty", over_tcp=False)
    milter.main()
