"""From a run folder to figures, a verdict, a diagnosis, comparisons and reports."""
