"""How many agents a given server holds within an SLO."""

import math
from collections.abc import Callable

from loadgen.simulation.prediction.predictor import Played
from loadgen.simulation.prediction.schema import Capacity
from loadgen.simulation.prediction.slo_search import SloSearch

MOST_AGENTS, PRECISION = 4096, 0.05


def capacity(play: Callable[[int, int], Played], start: int) -> Capacity:
    search = SloSearch(play, 1, MOST_AGENTS)
    agents = search.border(start, PRECISION).held or 0
    doubt = search.doubt(agents)
    low, high = math.floor(agents / doubt), min(MOST_AGENTS, math.ceil(agents * doubt))
    return {
        "agents": agents,
        "low": low,
        "high": high,
        "at_search_limit": agents == MOST_AGENTS,
        "worth_measuring": sorted({low, agents, min(MOST_AGENTS, high + 1)} - {0}),
    }
