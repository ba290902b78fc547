import os

# ONNX Runtime, which the tests compare with, reports usage unless it is told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
