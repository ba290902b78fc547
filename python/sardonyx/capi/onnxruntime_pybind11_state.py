"""Where `onnxruntime` keeps its exceptions and native classes."""

from sardonyx import *
from sardonyx.errors import *
