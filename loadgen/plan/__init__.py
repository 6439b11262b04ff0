"""What a run is asked to do: its options, their readers, and the shape of its load."""
