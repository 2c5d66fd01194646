import sys

from helpers import BUILD, execute, parse

import jumar


def session(graph, opset=25, **options):
    return jumar.InferenceSession(parse(graph, opset).SerializeToString(), **options)


def run(graph, **feed):
    return session(graph, 21).run(None, feed)


def in_new_process(graph, script):
    """Runs `script` with `session` ready, and gives what it printed. It must exit cleanly."""
    start = f"""if True:
        import asyncio, os, re, sys, threading, time, numpy as np, jumar
        model = {parse(graph).SerializeToString()!r}
        session = jumar.InferenceSession(model)"""
    result = execute(sys.executable, "-c", start + script, env={"PYTHONPATH": BUILD / "python"})
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout
