"""The exceptions, named as in `onnxruntime`."""


class SardonyxError(Exception):
    """The base of every exception that Sardonyx raises."""


class Fail(SardonyxError):
    """A file cannot be read, memory ran out, a limit was passed or the run was cancelled."""


class InvalidArgument(SardonyxError, ValueError):
    """An input is missing, or has a type, shape or value that the model cannot take."""


class InvalidGraph(SardonyxError):
    """The model breaks a rule of ONNX."""


class InvalidProtobuf(SardonyxError):
    """The file is damaged, or is no ONNX model."""


class ModelLoadCanceled(Fail):
    """`SessionOptions.set_load_cancellation_flag` ended the load."""


class NoSuchFile(SardonyxError):
    """The model, or a file of its weights, does not exist."""


class NotImplemented(SardonyxError):
    """The model needs an operator, opset or type that is not implemented."""


class RuntimeException(SardonyxError):
    """A fault in Sardonyx or in a custom operator."""


class EngineError(SardonyxError):
    """Never raised: programs written for ONNX Runtime name it, as they do the next six."""


class DeviceReset(SardonyxError):
    """Never raised."""


class EPFail(SardonyxError):
    """Never raised."""


class ModelLoaded(SardonyxError):
    """Never raised."""


class ModelRequiresCompilation(SardonyxError):
    """Never raised."""


class NoModel(SardonyxError):
    """Never raised."""


class NotFound(SardonyxError):
    """Never raised."""
