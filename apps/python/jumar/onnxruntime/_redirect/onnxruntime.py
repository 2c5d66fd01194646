"""Stands on sys.path in place of the real package. install() replaces this module while it is being imported."""

import jumar.onnxruntime

jumar.onnxruntime.install()
