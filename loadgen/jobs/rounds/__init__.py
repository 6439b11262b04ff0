"""What `ab` and `tune` share: short rounds against several servers, and pairs of them."""
