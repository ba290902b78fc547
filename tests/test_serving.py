"""One session serves many threads. `bench/stress.py` goes on for much longer."""

from real_models import fetch
from serving import serve


def test_every_result_equals_the_serial_one_among_bad_and_cancelled_runs():
    outcomes, _ = serve(fetch("minilm"), runs=200, shapes=20)
    assert set(outcomes) == {"equal", "refused", "stopped"}
