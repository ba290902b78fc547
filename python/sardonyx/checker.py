"""Checking a model, with the interface of `onnx.checker`."""

from sardonyx.context import Context
from sardonyx.errors import InvalidGraph
from sardonyx.models import ModelLike, as_model


class ValidationError(InvalidGraph):
    """A model has problems, all of which the message lists."""


def check_model(
    model: ModelLike,
    full_check: bool = False,
    skip_opset_compatibility_check: bool = False,
    check_custom_domain: bool = False,
    *,
    context: Context | None = None,
) -> None:
    """Raises `ValidationError` if the model cannot run. Shapes and types are always inferred.

    With `full_check`, warnings count too: wrong declarations, unknown attributes, unsorted nodes, branches
    that cannot run.
    Unknown operators pass in other domains than the standard one, unless `check_custom_domain` is set or a
    `context` decides. A function must import the same versions of its operators as the model does,
    unless `skip_opset_compatibility_check` is set.
    """
    loaded = as_model(model)
    if context is None and not check_custom_domain:
        standard = set(Context().operators())
        used = {name for name in loaded.operator_counts() if "." not in name}
        context = Context(allow_unregistered=used <= standard)
    native = context._context if context else None
    if problems := loaded._check(native, full_check, not skip_opset_compatibility_check):
        raise ValidationError("\n".join(problems))
