"""Group columns into features, and relate columns to each other without using the target."""
