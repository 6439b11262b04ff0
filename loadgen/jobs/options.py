"""A job's options, completed from its recipe."""

from loadgen.base.console import Console
from loadgen.base.model import Json


def with_recipe(options: Json, console: Console) -> Json:
    """An option that is given stands. A `conc` from the recipe is a tuple of points."""
    if options.get("recipe") is None:
        return options
    from loadgen.inferencex.recipes.job import recipe_options  # YAML is slow to import

    return options | recipe_options(options, console.say)
