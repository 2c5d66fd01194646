from helpers import parse

import jumar


def session(graph, opset=25, **options):
    return jumar.InferenceSession(parse(graph, opset).SerializeToString(), **options)


def run(graph, **feed):
    return session(graph, 21).run(None, feed)
