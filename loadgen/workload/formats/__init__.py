"""From the files of each trace format to recorded calls."""
