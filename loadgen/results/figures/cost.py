"""What a run's tokens and agents cost, at a price for each GPU-hour."""

from loadgen.results.figures.schema import Cost, Throughput

S_PER_HOUR = 3600


def cost(gpu_price: float | None, rates: Throughput, lanes: int | None) -> Cost | None:
    if not (gpu_price and rates["gpus"]):
        return None
    per_hour = gpu_price * rates["gpus"]

    def per_million(tokens_per_s: float | None) -> float | None:
        return 1e6 * per_hour / (tokens_per_s * S_PER_HOUR) if tokens_per_s else None

    return {
        "per_hour": per_hour,
        "per_million_tokens": per_million(rates["total_tokens_per_s"]),
        "per_million_output_tokens": per_million(rates["output_tokens_per_s"]),
        "per_agent_hour": per_hour / lanes if lanes else None,
    }
