"""`loadgen ab`: is B better than A?"""
