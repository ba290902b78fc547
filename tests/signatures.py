"""The table of the types that each version of a standard operator takes, as the opset converter reads it."""

from collections import defaultdict
from pathlib import Path

import onnx

TABLE = Path(__file__).parents[1] / "crates/sardonyx/src/tools/convert/signatures.txt"


def type_set(formal):
    """Bit 0 stands for any sequence or optional, and the others for tensors by the code of their elements."""
    tensors = [name[len("tensor(") : -1].upper() for name in formal.types if name.startswith("tensor(")]
    bits = {onnx.TensorProto.DataType.Value(name) for name in tensors}
    return f"{sum(1 << bit for bit in bits) + (len(tensors) < len(formal.types)):x}"


def published_signatures():
    operators = defaultdict(dict)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "":
            sides = (",".join(map(type_set, side)) for side in (schema.inputs, schema.outputs))
            operators[schema.name][schema.since_version] = "" if schema.deprecated else ">".join(sides)
    lines = []
    for name, versions in sorted(operators.items()):
        words, previous = [name], None
        for since, signature in sorted(versions.items()):
            words += [f"{since}:{signature}"] * (signature != previous)
            previous = signature
        lines.append(" ".join(words) + "\n")
    return "".join(lines)


if __name__ == "__main__":
    TABLE.write_text(published_signatures())
