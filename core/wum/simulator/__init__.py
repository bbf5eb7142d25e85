"""A seeded, synthetic site and its access log, with the ground truth of every line."""

from wum.simulator.checkout import Checkout
from wum.simulator.habits import Habit
from wum.simulator.log import format_log
from wum.simulator.navigation import apply_navigation
from wum.simulator.site import Site
from wum.simulator.traffic import simulate

__all__ = ["Checkout", "Habit", "Site", "apply_navigation", "format_log", "simulate"]
