"""No damaged model or input causes a panic, a crash or a hang. `bench/stress.py` tries many more."""

from isolation import faults
from mutations import by_operator, exercise, standard_examples


def test_mutants_give_a_result_or_an_error():
    groups = by_operator(standard_examples())
    assert faults(lambda seed: exercise(seed, groups), range(3000)) == {}
