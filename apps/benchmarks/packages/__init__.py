"""Runs published packages on ONNX Runtime and on Jumar, and compares their answers and their speed."""
