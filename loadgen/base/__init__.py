"""What most packages need: plain data, time, errors, files and the console."""
