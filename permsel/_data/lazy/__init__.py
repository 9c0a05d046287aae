"""Read and sample lazy frames in batches, without loading them into memory."""
