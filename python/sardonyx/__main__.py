"""The `sardonyx` command."""

import signal
import sys

from sardonyx import _native


def main() -> None:
    # The command does not return to Python until it ends, so Python must not hold back Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["sardonyx", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
