"""Write a simulated access log to standard output."""

import argparse
import sys
from typing import get_args

from wum.simulator import Site, apply_navigation, format_log, simulate
from wum.simulator.navigation import Navigation


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m wum.simulator", description=__doc__)
    parser.add_argument("--visits", type=int, default=20_000, help="visits by people")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same log")
    parser.add_argument("--pages", type=int, default=120, help="pages on the site")
    parser.add_argument("--habits", type=int, default=5, help="habits to plant")
    parser.add_argument("--navigation", choices=get_args(Navigation), default="plain")
    parser.add_argument("--beacon-share", type=float, default=0, help="visits with `wum beacon`")
    options = parser.parse_args()
    try:
        site = Site.generate(options.seed, options.pages, options.habits)
        for requests in simulate(site, options.visits, options.seed):
            logged_requests = apply_navigation(
                site, requests, options.navigation, options.beacon_share, options.seed
            )
            sys.stdout.buffer.write(format_log(logged_requests))
    except ValueError as error:
        parser.error(str(error))
    except BrokenPipeError:
        pass  # The reader closed the pipe, as `head` does.


if __name__ == "__main__":
    main()
