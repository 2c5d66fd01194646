"""Seeded random graphs, run under several settings and compared with onnx.reference."""
