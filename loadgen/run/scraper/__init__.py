"""The process that samples the engines' metrics."""
