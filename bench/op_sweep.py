#!/usr/bin/env python3
"""The operators and element types that `op_race.py` leaves out, timed in the same way and with the same arguments."""

from collections.abc import Iterator

import numpy as np
from op_race import Case, main
from sweep import classical, control, converted, microsoft, standard

FAMILIES = (
    *(standard.elementwise, standard.reductions_and_movement, standard.layers),
    *(standard.rarer, standard.withdrawn, standard.random, control.control),
    *(classical.classical, classical.maps, classical.support_vectors, classical.forests),
    *(microsoft.fusions, microsoft.language, microsoft.quantized, microsoft.others),
    *(converted.searches, converted.blocked),
)


def cases(seed: int) -> Iterator[Case]:
    rows = round(512 * np.random.default_rng(seed).uniform(0.67, 1.33)) if seed else 512
    for family in FAMILIES:
        yield from family(rows)


if __name__ == "__main__":
    main(cases)
